"""Revisions, error codes and JSON-RPC messages."""

import json

STATEFUL = "2025-11-25"
STATELESS = "2026-07-28"
ERAS = (STATEFUL, STATELESS)
STATEFUL_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", STATEFUL)

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
META_SERVER = "io.modelcontextprotocol/serverInfo"
META_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022


class RpcError(Exception):
    def __init__(self, code, message, data=None):
        super().__init__(message)
        self.error = {"code": code, "message": message}
        if data is not None:
            self.error["data"] = data

    def response(self, request_id):
        return {"jsonrpc": "2.0", "id": request_id, "error": self.error}


def notification(method, params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def params_of(message):
    return message.get("params") or {}


def meta_of(message):
    return params_of(message).get("_meta") or {}


def text(value):
    return {"type": "text", "text": value}


def parse(data):
    try:
        message = json.loads(data)
    except ValueError:
        raise RpcError(PARSE_ERROR, "not JSON") from None
    if not isinstance(message, dict) or not isinstance(params_of(message), dict):
        raise RpcError(INVALID_REQUEST, "not a JSON-RPC message")
    return message
