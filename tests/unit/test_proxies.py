import pytest

from gpuquota._kube.proxies import proxy_for

PROXY = "http://proxy.example:3128"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    monkeypatch.setenv("https_proxy", "proxy.example:3128")


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.corp.example", "", True),
        ("localhost:6443", "", False),
        ("[::1]:6443", "", False),
        ("api.corp.example", "*", False),
        ("api.corp.example", "other.example, CORP.example", False),
        ("api.corp.example", "orp.example", True),
        ("api.corp.example", "*.corp.example", False),
        ("corp.example", ".corp.example", True),
        ("api.corp.example", "corp.example:443", False),
        ("api.corp.example:6443", "corp.example:443", True),
        ("192.0.2.7", "192.0.2.0/24", False),
        ("192.0.2.7", "192.0.2.8,2.7,2001:db8::/32", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", False),
    ],
)
def test_the_environment_chooses_the_proxy(monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(f"https://{host}", None) == (PROXY if proxied else None)


def test_the_kubeconfig_outranks_the_environment(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    assert proxy_for("https://localhost", "http://own.example") == "http://own.example"


@pytest.mark.parametrize(
    ("proxy", "cause"), [("socks5://me:secret@host", "SOCKS"), ("ftp://me:secret@host", "not a URL")]
)
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(monkeypatch, proxy, cause):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    with pytest.raises(ValueError, match=f"HTTPS_PROXY .*{cause}") as refusal:
        proxy_for("https://api.example", None)
    assert "secret" not in str(refusal.value)
