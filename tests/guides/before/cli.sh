# shellcheck shell=bash
sparsectl gen poisson2d --size 20 -o @A
python - <<'PYTHON'
import numpy as np
from safetensors.numpy import save_file

save_file({"fc.weight": np.ones((64, 81), "f4"), "fc.bias": np.ones(64, "f4")}, "model.safetensors")
np.save("x.npy", np.ones((5, 81)))
np.savetxt("nodes.csv", np.indices((3, 3, 3)).reshape(3, -1).T, delimiter=",")
np.save("covariances.npy", [np.eye(3)] * 4)
PYTHON
sparsectl gen fem3 --size 3 -o stiffness.mtx
sparsectl gen ones --size 81 -o load.npy
