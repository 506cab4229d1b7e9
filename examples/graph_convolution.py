"""Trains a graph convolution (Kipf and Welling) to tell the communities of a graph apart.

The graph stays on the server. On its host and card, so do PyTorch's tensors: no product or gradient
crosses the host's memory. A node's own features say little, so the network has to use its edges.

Usage: graph_convolution.py [NODES [ADDRESS]]
Without ADDRESS, a private server does the work.
"""

import sys
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray

import sparsed
from sparsed.torch import spmm

COMMUNITIES, FEATURES, HIDDEN = 4, 16, 32
EDGES_PER_NODE = 8
EPOCHS = 60


def random_graph(labels: NDArray[np.int64], random: np.random.Generator) -> Any:
    """Four in five edges stay within their community. Node i is in community i % COMMUNITIES."""
    nodes = labels.size
    first = np.repeat(np.arange(nodes), EDGES_PER_NODE)
    anywhere = random.integers(0, nodes, first.size)
    within = anywhere - labels[anywhere] + labels[first]
    second = np.where(random.random(first.size) < 0.8, within, anywhere)
    return scipy.sparse.coo_array((np.ones(first.size), (first, second)), shape=(nodes, nodes))


def normalised(edges: Any) -> Any:
    """D^-1/2 (A + I) D^-1/2."""
    adjacency = edges + edges.T + scipy.sparse.identity(edges.shape[0])
    scale = scipy.sparse.diags(np.asarray(adjacency.sum(axis=1)).ravel() ** -0.5)
    return scale @ adjacency @ scale


class Network(torch.nn.Module):
    def __init__(self, graph: sparsed.Matrix) -> None:
        super().__init__()
        self.graph = graph
        self.first = torch.nn.Linear(FEATURES, HIDDEN)
        self.second = torch.nn.Linear(HIDDEN, COMMUNITIES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = torch.relu(spmm(self.graph, self.first(x)))
        return spmm(self.graph, self.second(hidden))


def main(size: str = "100000", address: str | None = None) -> None:
    nodes = int(size) // COMMUNITIES * COMMUNITIES
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    communities = np.arange(nodes) % COMMUNITIES
    noisy = random.normal(size=(nodes, FEATURES)) + 0.7 * np.eye(COMMUNITIES, FEATURES)[communities]
    x = torch.tensor(noisy, dtype=torch.float32, device=device)
    labels = torch.tensor(communities, device=device)
    known = torch.rand(nodes, device=device) < 0.1

    with sparsed.connect(address) if address else sparsed.local() as gpu:
        graph = gpu.put(normalised(random_graph(communities, random)), dtype="f32")
        network = Network(graph).to(device)
        optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
        for epoch in range(1, EPOCHS + 1):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(x)[known], labels[known])
            loss.backward()
            optimizer.step()
            if epoch % 20 == 0:
                print(f"epoch {epoch}: loss {loss.item():.3f}")
        with torch.no_grad():
            guesses = {"its features": x[:, :COMMUNITIES], "the network": network(x)}
    for source, scores in guesses.items():
        right = (scores.argmax(dim=1) == labels)[~known].float().mean().item()
        print(f"a node's community by {source}: {right:.1%} right")


if __name__ == "__main__":
    main(*sys.argv[1:])
