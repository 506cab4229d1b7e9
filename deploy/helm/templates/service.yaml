apiVersion: v1
kind: Service
metadata:
  {{- include "sparsed.metadata" . | nindent 2 }}
spec:
  # Each server has objects of its own, so calls go to a pod's name and are never balanced.
  clusterIP: None
  # Otherwise resolvers would remember for a while that a restarting server's name does not exist,
  # and a client of the Service's name would take that server for no member.
  publishNotReadyAddresses: true
  selector:
    {{- include "sparsed.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7770, targetPort: grpc}
    - {name: metrics, port: 7771, targetPort: metrics}
