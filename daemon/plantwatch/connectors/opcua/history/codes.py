"""What the status codes in an answer with history mean to us (OPC 10000-11, 6.2)."""

import numpy as np
from asyncua.ua.status_codes import StatusCodes
from numpy.typing import NDArray

NO_VALUES = StatusCodes.BadNoData, StatusCodes.BadNoDataAvailable, StatusCodes.BadBoundNotFound
# These will be the same tomorrow. Any other failure may pass.
REFUSALS = (
    StatusCodes.BadHistoryOperationUnsupported,
    StatusCodes.BadHistoryOperationInvalid,
    StatusCodes.BadNodeIdUnknown,
    StatusCodes.BadNodeIdInvalid,
    StatusCodes.BadNotReadable,
    StatusCodes.BadUserAccessDenied,
    StatusCodes.BadSecurityModeInsufficient,
    StatusCodes.BadNotSupported,
    StatusCodes.BadNotImplemented,
    StatusCodes.BadServiceUnsupported,
)
BAD_QUESTION = (
    StatusCodes.BadInvalidArgument,
    StatusCodes.BadInvalidTimestamp,
    StatusCodes.BadInvalidTimestampArgument,
    StatusCodes.BadOutOfRange,
)
NO_SOURCE_TIMES = StatusCodes.BadTimestampNotSupported, StatusCodes.BadTimestampsToReturnInvalid
TOO_MANY_NODES = (
    StatusCodes.BadTooManyOperations,
    StatusCodes.BadNoContinuationPoints,
    StatusCodes.BadRequestTooLarge,
)
TOO_MANY_VALUES = (
    StatusCodes.BadTooManyOperations,
    StatusCodes.BadResponseTooLarge,
    StatusCodes.BadEncodingLimitsExceeded,
    StatusCodes.BadTcpMessageTooLarge,
    StatusCodes.BadOutOfMemory,
)


def is_value(codes: NDArray[np.uint32]) -> NDArray[np.bool_]:
    """False for what only stands in for a bound that the server has not given."""
    return np.asarray((codes != StatusCodes.BadBoundNotFound) & (codes != StatusCodes.BadBoundNotSupported))
