"""Signs one GET for S3, as a workload would with its aliases."""

import hashlib
import hmac
import time


def headers(host: str, path: str, key_id: str, secret: str) -> list[str]:
    """The options that make curl or hey send the signed request."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    scope = f"{now[:8]}/us-east-1/s3/aws4_request"
    payload = hashlib.sha256(b"").hexdigest()
    signed = {"host": host, "x-amz-content-sha256": payload, "x-amz-date": now}
    lines, names = [f"{name}:{value}" for name, value in signed.items()], ";".join(signed)
    canonical = "\n".join(["GET", path, "", *lines, "", names, payload])
    text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(canonical.encode()).hexdigest()])
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    proof = f"Credential={key_id}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    return [word for line in [*lines[1:], f"authorization: AWS4-HMAC-SHA256 {proof}"] for word in ("-H", line)]
