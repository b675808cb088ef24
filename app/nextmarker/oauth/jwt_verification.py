"""Verification of a JWT against a JWK Set."""

import time
from typing import Any

lazy import jwt

from nextmarker.errors import UnauthenticatedError
from nextmarker.json_elements import get_text

CLOCK_SKEW_SECONDS = 60
type Jwk = dict[str, Any]


def decode_unverified_jwt(token: str) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except jwt.PyJWTError:
        raise UnauthenticatedError("The token is not a JWT.") from None
    return parts["header"], parts["payload"]


def verify_jwt(
    token: str, keys: list[Jwk], algorithms: tuple[str, ...], issuer: str, *audiences: str
) -> dict[str, Any]:
    header, _ = decode_unverified_jwt(token)
    algorithm = get_text(header, "alg")
    if algorithm not in algorithms:
        raise UnauthenticatedError(f"The token must be signed with {' or '.join(algorithms)}.")
    for key in keys:
        if not _is_candidate_key(key, header):
            continue
        try:
            claims = jwt.decode(
                token,
                jwt.PyJWK(key, algorithm),
                algorithms=[algorithm],
                issuer=issuer,
                audience=audiences,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["iss", "aud", "exp", "iat"], "enforce_minimum_key_length": True},
            )
        except jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError, ValueError:
            continue
        except jwt.InvalidAudienceError:
            raise UnauthenticatedError(f"The token's aud must be {audiences[0]}.") from None
        except (jwt.PyJWTError, TypeError, OverflowError) as error:
            raise UnauthenticatedError(f"The token was rejected: {error}.") from None
        # The leeway applies to `iat` and `nbf`, for an issuer whose clock is ahead, but not to `exp`.
        if int(claims["exp"]) <= time.time():
            raise UnauthenticatedError("The token has expired.")
        return claims
    raise UnauthenticatedError(
        "The token was not signed by any of the issuer's public keys. An RSA key needs 2048 bits or more."
    )


def _is_candidate_key(key: Jwk, header: dict[str, Any]) -> bool:
    return (
        get_text(key, "use") in ("", "sig")
        and not get_text(key, "d")  # Anyone could sign with a published private key.
        and get_text(key, "alg") in ("", header["alg"])
        and get_text(header, "kid") in ("", get_text(key, "kid"))
        and get_text(key, "kty") == ("EC" if header["alg"].startswith("ES") else "RSA")
    )
