apiVersion: v2
name: sparsed
description: A gRPC server for sparse linear algebra, one for each GPU
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
