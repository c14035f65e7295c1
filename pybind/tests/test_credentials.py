"""Each way of giving credentials, both through the clouds' SDKs and by Rust alone."""

import json
import os
import subprocess
import sys
import time
from base64 import b64decode, b64encode
from datetime import datetime, timedelta, timezone
from hashlib import sha1
from pathlib import Path

import pytest

from backends import in_bucket, s3_client
from mds_streaming import Stream, StreamingDataset
from servers.programs import AZURE_KEY
from servers.web import Server
from support import ALL, MDS, ids, result_of, start_light, write_numbers

SDKS = ["botocore.session", "google.auth.transport.requests", "azure.identity"]
SECRET = "dummy-secret"


@pytest.fixture(params=["sdk", "rust"])
def finder(request, monkeypatch):
    if request.param == "rust":
        for name in SDKS:
            monkeypatch.setitem(sys.modules, name, None)
    return request.param


@pytest.fixture
def cloud(served, monkeypatch):
    """A server that stands for every cloud, and has `bucket/data`."""
    write_numbers(served.root / "bucket" / "data")
    for name in ["S3_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "AZURE_STORAGE_ENDPOINT"]:
        monkeypatch.setenv(name, served.url)
    return served


@pytest.fixture
def issuer(tmp_path):
    """A server that hands out credentials. Tests set `answers`, by the end of the path."""
    with Server(tmp_path / "nothing") as server:
        server.answers = {}

        def answer(request):
            found = server.answers.get(request.name)
            if isinstance(found, dict):
                return 200, json.dumps(found).encode(), {"Content-Type": "application/json"}
            return found and (200, found.encode())

        server.fault = answer
        yield server


@pytest.fixture
def given(monkeypatch, tmp_path):
    """Sets variables. A value with a line break in it is put into a file first."""

    def give(**variables):
        for name, value in variables.items():
            if "\n" in value:
                (tmp_path / name).write_text(value)
            monkeypatch.setenv(name, str(tmp_path / name) if "\n" in value else value)

    return give


@pytest.fixture
def program(monkeypatch, tmp_path):
    def install(name, answer):
        path = tmp_path / name
        path.write_text(f"#!/bin/sh\necho \"$@\" >> {path}.calls\necho '{json.dumps(answer)}'\n")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        return path

    return install


@pytest.fixture
def authorization(cloud, cache):
    """Reads a sample, and gives the header that its request had."""

    def read(url="s3://bucket/data", **options):
        assert ids([StreamingDataset(remote=url, local=cache, storage_options=options)[0]]) == [0]
        return cloud.requests[-1].headers["Authorization"]

    return read


def expiry(seconds=3600):
    return (datetime.now(timezone.utc) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def temporary_keys(key_id, token_name="SessionToken", seconds=3600):
    keys = {"AccessKeyId": key_id, "SecretAccessKey": SECRET, token_name: "dummy-token"}
    return {"Version": 1, **keys, "Expiration": expiry(seconds)}


def profile(name, key_id):
    return f"[{name}]\naws_access_key_id = {key_id}\naws_secret_access_key = {SECRET}\n"


def test_options_win_over_variables_and_those_over_profiles(finder, given, authorization):
    given(AWS_SHARED_CREDENTIALS_FILE=profile("default", "usual") + profile("work", "work"))
    given(AWS_CONFIG_FILE="[profile work]\nregion = eu-north-1\n")
    assert "Credential=usual/" in authorization()
    given(AWS_PROFILE="work")
    assert "Credential=work/" in authorization() and "/eu-north-1/s3/" in authorization()
    given(AWS_ACCESS_KEY_ID="variable", AWS_SECRET_ACCESS_KEY=SECRET)
    assert "Credential=variable/" in authorization()
    assert "Credential=usual/" in authorization(profile="default")
    assert "Credential=option/" in authorization(access_key_id="option", secret_access_key=SECRET)
    assert authorization(anonymous=True) is None


def test_a_credential_process_is_run_again_when_its_keys_expire(
    finder, given, program, cloud, cache
):
    path = program("keys", temporary_keys("first", seconds=3))
    given(AWS_CONFIG_FILE=f"[default]\ncredential_process = {path} now\n")
    dataset = StreamingDataset(remote="s3://bucket/data", local=cache)
    assert "Credential=first/" in cloud.requests[-1].headers["Authorization"]
    program("keys", temporary_keys("second"))
    time.sleep(1.6)
    dataset[0]
    assert "Credential=second/" in cloud.requests[-1].headers["Authorization"]
    assert cloud.requests[-1].headers["x-amz-security-token"] == "dummy-token"


def test_web_identity(finder, given, issuer, authorization):
    fields = "".join(f"<{k}>{v}</{k}>" for k, v in temporary_keys("assumed").items())
    action = "AssumeRoleWithWebIdentity"
    result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
    issuer.answers[""] = f"<{action}Response>{result}</{action}Response>"
    given(
        AWS_WEB_IDENTITY_TOKEN_FILE="dummy-jwt\n", AWS_ROLE_ARN="arn:aws:iam::000000000000:role/r"
    )
    given(AWS_ENDPOINT_URL_STS=issuer.url, AWS_DEFAULT_REGION="us-east-1")
    assert "Credential=assumed/" in authorization()


SSO_PROFILE = """[default]
sso_start_url = https://example.invalid
sso_region = us-east-1
sso_account_id = 000000000000
sso_role_name = reader
"""


def test_sso_through_botocore(given, issuer, cloud, cache, tmp_path):
    logins = tmp_path / ".aws/sso/cache"
    logins.mkdir(parents=True)
    login = {"accessToken": "dummy-login", "expiresAt": expiry()}
    (logins / f"{sha1(b'https://example.invalid').hexdigest()}.json").write_text(json.dumps(login))
    keys = {"accessKeyId": "single", "secretAccessKey": SECRET, "sessionToken": "dummy-token"}
    issuer.answers["credentials"] = {"roleCredentials": {**keys, "expiration": 4_000_000_000_000}}
    given(AWS_CONFIG_FILE=SSO_PROFILE, AWS_ENDPOINT_URL_SSO=issuer.url, HOME=str(tmp_path))
    # In a process of its own, since botocore looks for the home folder when it is imported.
    code = "print(ids(StreamingDataset(remote='s3://bucket/data', local=sys.argv[1])[:1]))"
    assert result_of(start_light(code, cache)) == [0]
    assert "Credential=single/" in cloud.requests[-1].headers["Authorization"]


@pytest.mark.parametrize("finder", ["rust"], indirect=True)
def test_sso_through_the_aws_command(finder, given, program, authorization):
    calls = Path(f"{program('aws', temporary_keys('exported'))}.calls")
    given(AWS_CONFIG_FILE=SSO_PROFILE)
    assert "Credential=exported/" in authorization()
    assert calls.read_text() == "configure export-credentials --format process --profile default\n"


def test_a_containers_role(finder, given, issuer, authorization):
    issuer.answers["role"] = temporary_keys("task", "Token")
    given(AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{issuer.url}/role")
    given(AWS_CONTAINER_AUTHORIZATION_TOKEN="dummy-agent")
    assert "Credential=task/" in authorization()
    assert issuer.requests[0].headers["Authorization"] == "dummy-agent"


def test_an_instances_role_is_asked_for_unless_that_is_off(finder, given, issuer, authorization):
    issuer.answers |= {"token": "dummy", "": "role", "role": temporary_keys("machine", "Token")}
    given(AWS_EC2_METADATA_SERVICE_ENDPOINT=issuer.url)
    assert authorization() is None and not issuer.requests
    given(AWS_EC2_METADATA_DISABLED="false")
    assert "Credential=machine/" in authorization()


def test_public_data_is_read_with_a_session_that_has_ended(aws_keys, cloud, authorization, caplog):
    expired = (400, b"<Error><Code>ExpiredToken</Code></Error>")
    cloud.fault = lambda it: it.headers["Authorization"] and expired
    assert authorization() is None
    assert caplog.text.count("ExpiredToken") == 1


def test_a_bucket_in_another_region_is_followed_once(aws_keys, cloud, cache):
    moved = (301, b"", {"x-amz-bucket-region": "ap-south-1"})
    cloud.fault = lambda it: "/ap-south-1/" not in it.headers["Authorization"] and moved
    options = {"batch_size": 1, "download_retry": 0}
    assert ids(StreamingDataset(remote="s3://bucket/data", local=cache, **options)) == ALL
    signatures = [request.headers["Authorization"] for request in cloud.requests]
    assert sum("/ap-south-1/" not in signature for signature in signatures) == 1
    assert cloud.shard_gets().total() == 8


def test_the_requester_pays_for_listed_buckets(aws_keys, cloud, given, authorization, cache):
    denied = (403, b"<Error><Code>AccessDenied</Code></Error>")
    cloud.fault = lambda it: it.headers["x-amz-request-payer"] != "requester" and denied
    with pytest.raises(PermissionError, match="MOSAICML_STREAMING_AWS_REQUESTER_PAYS"):
        StreamingDataset(remote="s3://bucket/data", local=cache, download_retry=0)
    assert authorization(requester_pays=True)
    given(MOSAICML_STREAMING_AWS_REQUESTER_PAYS="other, bucket")
    assert "x-amz-request-payer" in authorization()


def test_a_canned_acl_is_set(aws_keys, moto_url, given):
    client = s3_client(moto_url)
    bucket = in_bucket("s3", client).url.split("/")[2]
    given(S3_ENDPOINT_URL=moto_url, S3_CANNED_ACL="public-read")
    write_numbers(f"s3://{bucket}", 5)
    grants = client.get_object_acl(Bucket=bucket, Key="shard.00000.mds")["Grants"]
    assert "READ" in [grant["Permission"] for grant in grants]


def test_a_missing_bucket_is_told_before_anything_is_written(aws_keys, moto_url, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"s3://absent/x: .*NoSuchBucket"):
        write_numbers(
            (tmp_path / "out", "s3://absent/x"), storage_options={"endpoint_url": moto_url}
        )
    assert not (tmp_path / "out").exists()


def test_each_stream_has_its_own_options(cloud, tmp_path):
    with Server(tmp_path / "second") as second:
        write_numbers(second.root / "bucket" / "data", first=100)
        streams = [
            Stream(remote="s3://bucket/data", local=tmp_path / name, storage_options=options)
            for name, options in [("a", None), ("b", {"endpoint_url": second.url})]
        ]
        keys = {"access_key_id": "shared", "secret_access_key": SECRET}
        dataset = StreamingDataset(streams=streams, storage_options=keys, batch_size=1)
        assert ids(dataset) == list(range(200))
    assert "Credential=shared/" in cloud.requests[-1].headers["Authorization"]
    assert second.requests[-1].headers["Authorization"] is None


def test_a_google_service_account(finder, given, issuer, authorization):
    key = subprocess.run(["openssl", "genrsa", "2048"], capture_output=True, text=True).stdout
    account = {"type": "service_account", "client_email": "reader@example.invalid"}
    account |= {"private_key": key, "private_key_id": "0", "token_uri": f"{issuer.url}/token"}
    issuer.answers["token"] = {"access_token": "granted", "expires_in": 3600}
    assert authorization("gs://bucket/data") is None
    given(GOOGLE_APPLICATION_CREDENTIALS=json.dumps(account) + "\n")
    token = authorization("gs://bucket/data").removeprefix("Bearer ")
    # Rust signs a token by itself, and the SDK trades one in.
    assert token == "granted" or b"reader@example.invalid" in b64decode(token.split(".")[1] + "==")
    given(GCS_KEY="hmac", GCS_SECRET=SECRET)
    assert "Credential=hmac/" in authorization("gs://bucket/data")


@pytest.mark.parametrize("finder", ["rust"], indirect=True)
def test_a_google_instances_account(finder, given, issuer, authorization):
    issuer.answers["token"] = {"access_token": "machine", "expires_in": 3600}
    given(GCE_METADATA_HOST=issuer.url.removeprefix("http://"))
    assert authorization("gs://bucket/data") is None and not issuer.requests
    given(NO_GCE_CHECK="false")
    assert authorization("gs://bucket/data") == "Bearer machine"


def test_azures_command_and_secrets(finder, given, program, cloud, authorization):
    token = {"accessToken": "logged-in", "tokenType": "Bearer", "expires_on": 4_000_000_000}
    program("az", {**token, "expiresOn": "2096-10-02 07:06:40.000000"})
    assert authorization("azure://me.blob.core.windows.net/bucket/data") == "Bearer logged-in"
    given(AZURE_ACCOUNT_NAME="me", AZURE_ACCOUNT_ACCESS_KEY=AZURE_KEY)
    for url in ["azure://bucket/data", "azure://ignored/bucket/data", "azure-dl://bucket/data"]:
        assert authorization(url).startswith("SharedKey me:")
    given(AZURE_ACCOUNT_ACCESS_KEY="?sv=2024&sig=dummy")
    assert authorization("azure://bucket/data") is None
    assert cloud.requests[-1].query == {"sv": "2024", "sig": "dummy"}


@pytest.mark.parametrize("finder", ["rust"], indirect=True)
def test_an_azure_urls_own_account_wins_and_gets_no_other_ones_secret(
    finder, given, program, cloud, authorization
):
    token = {"accessToken": "logged-in", "tokenType": "Bearer", "expires_on": 4_000_000_000}
    program("az", {**token, "expiresOn": "2096-10-02 07:06:40.000000"})
    url = "azure://me.blob.core.usgovcloudapi.net/bucket/data"
    given(AZURE_STORAGE_KEY=AZURE_KEY)
    assert authorization(url).startswith("SharedKey me:")
    given(AZURE_STORAGE_ACCOUNT="other")
    assert authorization(url) == "Bearer logged-in"


@pytest.mark.parametrize("finder", ["rust"], indirect=True)
def test_azures_identities(finder, given, issuer, authorization):
    issuer.answers["token"] = {
        "access_token": "issued",
        "expires_in": 3600,
        "expires_on": "4000000000",
    }
    given(AZURE_ACCOUNT_NAME="me", AZURE_POD_IDENTITY_AUTHORITY_HOST=issuer.url, PATH="/nowhere")
    assert authorization("azure-dl://bucket/data") == "Bearer issued"
    assert issuer.requests[-1].path == "/metadata/identity/oauth2/token"
    given(AZURE_CLIENT_ID="app", AZURE_TENANT_ID="tenant", AZURE_CLIENT_SECRET=SECRET)
    given(AZURE_AUTHORITY_HOST=issuer.url)
    assert authorization("azure-dl://bucket/data") == "Bearer issued"
    assert issuer.requests[-1].path == "/tenant/oauth2/v2.0/token"


def test_a_web_address_may_hold_a_login(cloud, authorization):
    url = cloud.url.replace("//", "//me:p%40ss@") + "/bucket/data"
    assert authorization(url) == "Basic " + b64encode(b"me:p@ss").decode()


def test_a_token_does_not_follow_a_redirect_to_another_server(cloud, issuer, authorization):
    issuer.fault = lambda it: (302, b"", {"Location": cloud.url + it.path})
    assert authorization(f"{issuer.url}/bucket/data", token=SECRET) is None
    assert issuer.requests[-1].headers["Authorization"] == f"Bearer {SECRET}"


@pytest.mark.parametrize(
    "url",
    [
        f"azure://me.blob.core.windows.net/box?sv=1&sig={SECRET}",
        f"s3://bucket/box?X-Amz-Signature={SECRET}",
        f"HTTP://HOST/box?{SECRET}",
        f"htp://HOST/box?sig={SECRET}",
        f"http:/HOST/box?sig={SECRET}",
        f"http//me:{SECRET}@HOST/box",
        f"HOST/box?sv=1&sig={SECRET}",
    ],
)
def test_secrets_of_a_mistyped_url_are_in_no_error(bucket, cache, mds, url):
    url = url.replace("HOST", bucket.url.removeprefix("http://"))
    for options in [{}, {"format": "parquet"}]:
        with pytest.raises((OSError, ValueError)) as raised:
            StreamingDataset(remote=url, local=cache, download_retry=0, **options)
        assert SECRET not in str(raised.getrepr(style="native"))
    for line in [f"cat '{url}'", f"convert '{url}' --out out", f"cat data '{url}'"]:
        assert mds.run(f"{line} --retries 0") > 0 and SECRET not in mds.told


def test_messages_spell_out_control_characters(mds, served, caplog):
    mds.put("in/a\x1b[2J.jsonl", "{broken\n")
    with pytest.raises(ValueError, match=r"a\\u\{1b\}\[2J"):
        StreamingDataset(local=mds.folder / "in", format="json")
    write_numbers(served.root, 10)
    places = {"remote": served.url, "local": mds.folder / "b\x1b[2J", "download_retry": 0}
    StreamingDataset(**places)
    served.fault = lambda _: 500
    StreamingDataset(**places)
    assert r"b\u{1b}[2J" in caplog.text


def test_storage_options_go_to_one_server(mds, cache):
    write_numbers(mds.folder / "data", 10)
    mds.put("data/a.jsonl", '{"text": "a"}\n')
    mds("index data/a.jsonl --format json --out data/saved.json")
    flag = f"--storage-option token={SECRET}"
    with Server(mds.folder / "data") as own, Server(mds.folder / "data") as other:
        job = mds.put(
            "job.json",
            json.dumps({"streams": {"a": {"remote": own.url}, "b": {"remote": other.url}}}),
        )
        for line in [
            f"convert {own.url}/a.jsonl {other.url}/a.jsonl --out out",
            f"export {own.url} --out {other.url}/out.jsonl",
            f"plan --config {job} --batch-size 1",
            f"trace --config {job} --batch-size 1 --step 0",
        ]:
            assert mds.run(f"{line} {flag}") == 1 and "two servers" in mds.told
        streams = [Stream(remote=it.url, local=cache / str(it.server_port)) for it in (own, other)]
        with pytest.raises(ValueError, match="two servers"):
            StreamingDataset(streams=streams, storage_options={"token": SECRET})
        assert own.requests == other.requests == []

        corpus, index = f"{own.url}/a.jsonl", f"{other.url}/saved.json"
        mds(f"cat {corpus} --format json --index {index} {flag}")
        assert "404" in mds.refusal(f"{corpus} --tokenizer {other.url}/tokenizer.json {flag}")
        in_place = {"format": "json", "index": index, "storage_options": {"token": SECRET}}
        assert StreamingDataset(remote=corpus, local=cache, **in_place)[0] == {"text": "a"}
    assert {it.headers["Authorization"] for it in own.requests} == {f"Bearer {SECRET}"}
    assert {it.headers["Authorization"] for it in other.requests} == {None}


@pytest.mark.parametrize("fault", [(403, f"<Message>{SECRET}</Message>".encode()), "reset", 200])
@pytest.mark.parametrize(
    ("url", "options"),
    [
        (
            "s3://bucket",
            {"access_key_id": "a", "secret_access_key": SECRET, "session_token": SECRET},
        ),
        ("gs://bucket", {"token": SECRET}),
        ("gs://bucket", {"token": f"{SECRET}\nmore"}),
        ("azure-dl://bucket", {"account_name": "me", "sas_token": f"sig={SECRET}"}),
        ("azure-dl://bucket", {"account_name": "me", "account_key": SECRET}),
        (f"http://me:{SECRET}@HOST/bucket?signature={SECRET}", {}),
        (f"nothing://me:{SECRET}@HOST/bucket", {}),
        (f"sftp://127.0.0.1:{SECRET}/with-a-slash@127.0.0.1:1/bucket", {}),
    ],
)
def test_secrets_are_in_no_error(cloud, cache, url, options, fault):
    cloud.fault = lambda _: fault
    url = url.replace("HOST", cloud.url.removeprefix("http://"))
    with pytest.raises((OSError, ValueError)) as raised:
        StreamingDataset(remote=url, local=cache, storage_options=options, download_retry=0)
    flags = [f"--storage-option={name}={value}" for name, value in options.items()]
    done = subprocess.run([MDS, "cat", url, "--retries=0", *flags], capture_output=True, text=True)
    assert done.returncode == 1 and "bucket" in done.stderr
    assert SECRET not in str(raised.getrepr(style="native")) + done.stderr


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("s3://bucket", {"endpoint": "x"}, '"endpoint" is not a storage option.*endpoint_url'),
        ("s3://bucket", {"endpoint_url": "host:9000"}, "must be like https://host:port"),
        ("s3://bucket", {"access_key_id": "a"}, "only one of access_key_id and secret_access_key"),
        ("s3://bucket", {"profile": "absent"}, 'no AWS profile "absent"'),
        ("s3://bucket", {"anonymous": "maybe"}, "must be true or false"),
        ("s3://bucket/a//b", {}, "has `//`"),
        ("s3:///path", {}, "bucket's name is missing"),
        ("hf://owner/name", {}, "write it like hf://datasets/"),
        ("alipan:///folder", {}, "Unsupported remote path.*CloudDownloader"),
        ("/folder", {"region": "x"}, "a folder takes no storage options"),
    ],
)
def test_what_cannot_work_is_refused(cloud, cache, url, options, cause):
    with pytest.raises(ValueError, match=cause):
        StreamingDataset(remote=url, local=cache, storage_options=options)
