version: v2
lint:
  # gRPC chose those names.
  ignore:
    - grpc
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_RPC
    - COMMENT_SERVICE
breaking:
  use:
    - FILE
