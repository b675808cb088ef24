"""A real OpenID Connect provider on loopback: npm's `oidc-provider`, in a Node.js process."""

import secrets
import shutil
import subprocess
from pathlib import Path

import httpx
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from tests.support.browser import click_button, require_dependency

PACKAGE_DIRECTORY = Path(__file__).parents[2] / "node_modules/oidc-provider"
# The special characters check the form encoding of client credentials.
CLIENT_SECRET = "s3cret: with+symbols%"
SCRIPT_REDIRECT_URI = "http://127.0.0.1/unused"
ACCOUNTS = {
    "clinician": {"name": "Dr Example", "roles": ["staff", "memory-clinic"]},
    "admin": {"name": "Admin Example", "roles": ["memory-clinic", "nextmarker-admin"]},
    "auditor": {"name": "Auditor Example", "roles": ["compliance"]},
    "visitor": {"name": "Visitor Example", "roles": ["staff"]},
}


class OidcProvider:
    """A context manager. `public_url` is nextmarker's. The keys of `ACCOUNTS` log in without a password."""

    def __init__(self, public_url):
        self.public_url, self.signing_keys = public_url, []

    def __enter__(self):
        require_dependency(
            shutil.which("node") and PACKAGE_DIRECTORY.exists(), "Run `npm install` to test single sign-on."
        )
        command = ["node", Path(__file__).with_name("oidc_provider.mjs")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.issuer = f"http://127.0.0.1:{int(self._process.stdout.readline())}"
        self._client = httpx.Client(base_url=self.issuer, timeout=60, trust_env=False, verify=False)
        self.rotate_key()
        return self

    def __exit__(self, *_):
        self._client.close()
        self._process.communicate(timeout=30)

    def build_config(self):
        """The `[oidc]` table for nextmarker's config."""
        return f"""
            [oidc]
            issuer = "{self.issuer}"
            client_id = "nextmarker"
            client_secret = "{CLIENT_SECRET}"
            roles = {{ memory-clinic = "clinician", nextmarker-admin = "admin", compliance = "auditor" }}
        """

    def configure_tokens(self, id_token_overrides=None):
        """`id_token_overrides` replaces claims of the ID tokens, which keep a valid signature."""
        redirect_uri = f"{self.public_url}/sso/callback"
        clients = [
            {
                "client_id": "nextmarker",
                "client_secret": CLIENT_SECRET,
                "redirect_uris": [redirect_uri],
                "grant_types": ["authorization_code", "refresh_token"],
            },
            {
                "client_id": "script",
                "token_endpoint_auth_method": "none",
                "redirect_uris": [SCRIPT_REDIRECT_URI],
            },
        ]
        configuration = {
            "issuer": self.issuer,
            "clients": clients,
            "keys": self.signing_keys,
            "idTokenOverrides": id_token_overrides,
        }
        self._client.put("/configuration", json=configuration).raise_for_status()
        self.set_state()

    def set_state(self, accounts=ACCOUNTS, is_available=True, issues_refresh_tokens=True):
        """Earlier grants stay valid. An account that is not in `accounts` is disabled."""
        state = {
            "accounts": accounts,
            "isAvailable": is_available,
            "issuesRefreshTokens": issues_refresh_tokens,
        }
        self._client.put("/state", json=state).raise_for_status()

    def rotate_key(self):
        """Sign with a new key. The earlier keys stay published."""
        jwk = RSAAlgorithm.to_jwk(rsa.generate_private_key(65537, 2048), as_dict=True)
        del jwk["key_ops"]
        self.signing_keys.insert(0, jwk | {"kid": secrets.token_hex(4)})
        self.configure_tokens()

    def authorize_request(self, authorization_url, account):
        """Log in without a browser, and return the callback URL without requesting it."""
        self._client.cookies.clear()
        interaction_url = self._client.get(authorization_url).headers["Location"]
        resume_url = self._client.post(interaction_url, data={"account": account}).headers["Location"]
        return self._client.get(resume_url).headers["Location"]

    def issue_access_token(self, account, audience=None):
        """A JWT access token, from the authorization code flow of another client."""
        code_verifier = secrets.token_urlsafe(48)
        shared = {
            "client_id": "script",
            "redirect_uri": SCRIPT_REDIRECT_URI,
            "resource": audience or self.public_url,
        }
        query = shared | {
            "response_type": "code",
            "scope": "api",
            "code_challenge": create_s256_code_challenge(code_verifier),
            "code_challenge_method": "S256",
        }
        code = httpx.URL(self.authorize_request(httpx.URL("/auth", params=query), account)).params["code"]
        form = shared | {"grant_type": "authorization_code", "code": code, "code_verifier": code_verifier}
        return self._client.post("/token", data=form).raise_for_status().json()["access_token"]


def sign_in_with_provider(page, account, path="/"):
    """In a browser, from `path` through the sign-in page and the provider's login form."""
    page.goto(path)
    page.get_by_role("link", name="Sign in with").click()
    page.get_by_label("Account").fill(account)
    click_button(page, "Continue")
