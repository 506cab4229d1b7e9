import scipy.sparse

a = scipy.sparse.eye(3, format="csr")
