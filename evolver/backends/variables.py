"""Which of the user's variables reach a proposer, a reviewer or a judge. Names may hold `*`."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from evolver.gateway.providers import PROVIDERS

AWS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
    *("AWS_*PROFILE", "AWS_*REGION", "AWS_*_FILE", "AWS_ROLE_*", "AWS_CONTAINER_*", "AWS_EC2_METADATA_*"),
    *("AWS_ENDPOINT_URL*", "AWS_USE_*", "AWS_CA_BUNDLE"),
)
GOOGLE_PROJECT = ("GOOGLE_CLOUD_PROJECT*", "GOOGLE_CLOUD_QUOTA_PROJECT", "GOOGLE_CLOUD_LOCATION")
GOOGLE_CLOUD = (*GOOGLE_PROJECT, "GOOGLE_APPLICATION_CREDENTIALS", "GCLOUD_PROJECT", "GCE_METADATA_*")
AZURE = (
    *("AZURE_CLIENT_*", "AZURE_TENANT_ID", "AZURE_AUTHORITY_HOST", "AZURE_FEDERATED_TOKEN_FILE"),
    *("IDENTITY_ENDPOINT", "IDENTITY_HEADER"),
)

_PROXY = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy"),
    *("no_proxy", "NODE_USE_ENV_PROXY", "NODE_EXTRA_CA_CERTS", "NODE_TLS_REJECT_UNAUTHORIZED"),
    *("*SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
_MACHINE = (
    *("PATH", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "LC_*", "LOCALE_ARCHIVE"),
    *("LD_LIBRARY_PATH", "DYLD_*_PATH", "NIX_LD*", "__CF_USER_TEXT_ENCODING", "IS_SANDBOX"),
    *("PYTHON*", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_*", "JAVA_HOME", "GOROOT", "RUSTUP_HOME"),
    *("NODE_OPTIONS", "NODE_PATH", "NVM_DIR", "VOLTA_HOME", "ASDF_*DIR", "MISE_*_DIR", "PNPM_HOME"),
    # For the documentation servers, which `npx` fetches.
    *("npm_config_registry", "NPM_CONFIG_REGISTRY", "CONTEXT7_API_KEY"),
)


def matching(names: Iterable[str], patterns: Collection[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def withheld_from_agent(names: Collection[str], from_files: Collection[str], own: Iterable[str]) -> set[str]:
    """Returns all names but the agent's `own`, the proxy's, and the shell's that any program needs."""
    from_shell = [name for name in names if name not in from_files]
    return set(names).difference(matching(names, (*own, *_PROXY)), matching(from_shell, _MACHINE))


def withheld_from_command(from_files: Collection[str]) -> set[str]:
    """Returns the names of `.env`, less the proxy's and the providers'. A gateway withholds those keys."""
    providers = [name for provider in PROVIDERS.values() for name in provider.variables]
    return set(from_files).difference(providers, matching(from_files, _PROXY))
