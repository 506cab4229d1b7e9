"""Sparse and batched linear algebra on a sparsed server's GPU.

with sparsed.connect() as gpu:
    A = gpu.put(scipy_matrix, name="stiffness")
    y = (A @ (A @ x)).numpy()  # Only the last result crosses back.
    result = gpu.solve(A, b, rtol=1e-8)
"""

from sparsed import aio, errors
from sparsed._cholesky import CholeskyResult
from sparsed._cluster import Cluster, Member, cluster
from sparsed._dtypes import bfloat16
from sparsed._reductions import TopK
from sparsed._solve import SolveResult
from sparsed.array import Array
from sparsed.batch import Batch, Loop
from sparsed.client import Client, connect, local
from sparsed.errors import NumericalWarning, SparsedError
from sparsed.matrix import Matrix
from sparsed.prepared import Prepared
from sparsed.values import Value

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Batch",
    "CholeskyResult",
    "Client",
    "Cluster",
    "Loop",
    "Matrix",
    "Member",
    "NumericalWarning",
    "Prepared",
    "SolveResult",
    "SparsedError",
    "TopK",
    "Value",
    "aio",
    "bfloat16",
    "cluster",
    "connect",
    "errors",
    "local",
]
