# Gives the server of compose.yaml a GPU, and makes it fail without one.
services:
  sparsed:
    environment:
      SPARSED_BACKEND: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
