"""The server's methods, and the defaults that all calls share."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from google.protobuf.message import Message

from sparsed import errors
from sparsed.v1 import service_pb2 as service

DEFAULT_ADDRESS = "127.0.0.1:7770"
# One TCP connection moves bytes at the pace of one core, so a large transfer uses several.
CHANNELS = 4
# The timeout of a call that the server answers without computing.
METADATA_SECONDS = 30.0
# The same for a member of a cluster, which counts as down if it takes longer.
LIVENESS_SECONDS = 5.0
# Refusals that may end once the server has freed what this client has dropped.
RESOURCE_ERRORS = (errors.OutOfMemoryError, errors.QuotaExceededError, errors.LimitReachedError)

Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True, eq=False)
class Method(Generic[Response]):
    name: str
    response: type[Response]


BEGIN_UPLOAD = Method("BeginUpload", service.BeginUploadResponse)
CLOSE_SESSION = Method("CloseSession", service.CloseSessionResponse)
CREATE_REGION = Method("CreateRegion", service.CreateRegionResponse)
DELETE_OBJECT = Method("DeleteObject", service.DeleteObjectResponse)
DROP_OBJECTS = Method("DropObjects", service.DropObjectsResponse)
EXECUTE = Method("Execute", service.ExecuteResponse)
FINISH_UPLOAD = Method("FinishUpload", service.FinishUploadResponse)
GET_OBJECT = Method("GetObject", service.GetObjectResponse)
GET_PROGRESS = Method("GetProgress", service.GetProgressResponse)
GET_SERVER_INFO = Method("GetServerInfo", service.GetServerInfoResponse)
KEEP_ALIVE = Method("KeepAlive", service.KeepAliveResponse)
LIST_OBJECTS = Method("ListObjects", service.ListObjectsResponse)
OPEN_SESSION = Method("OpenSession", service.OpenSessionResponse)
PREPARE = Method("Prepare", service.PrepareResponse)
READ_CHUNK = Method("ReadChunk", service.ReadChunkResponse)
RELEASE_PREPARED = Method("ReleasePrepared", service.ReleasePreparedResponse)
RELEASE_REGION = Method("ReleaseRegion", service.ReleaseRegionResponse)
UPDATE_OBJECT = Method("UpdateObject", service.UpdateObjectResponse)
WRITE_CHUNK = Method("WriteChunk", service.WriteChunkResponse)
