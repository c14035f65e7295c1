"""Servers for tests and benchmarks. All of them listen on loopback alone."""

import sys

_PREFIXES = ("AWS_", "AZURE_", "DATABRICKS_", "GCE_", "GCS_", "GOOGLE_", "HF_", "IDENTITY_", "OCI_")
_NAMES = ("HUGGING_FACE_HUB_TOKEN", "MSI_ENDPOINT", "S3_CANNED_ACL", "SSH_AUTH_SOCK")

#: Nothing listens here.
NOWHERE = "127.0.0.1:1"


def keep_to_loopback(variables, empty_folder):
    """Hides the machine's credentials, and points every cloud client at a closed local port."""
    for name in list(variables):
        if name in _NAMES or name.startswith(_PREFIXES) or name.lower().endswith("_proxy"):
            del variables[name]
    endpoints = [
        "AWS_EC2_METADATA_SERVICE_ENDPOINT",
        "AWS_ENDPOINT_URL",
        "AZURE_POD_IDENTITY_AUTHORITY_HOST",
        "AZURE_STORAGE_ENDPOINT",
        "DATABRICKS_HOST",
        "HF_ENDPOINT",
        "S3_ENDPOINT_URL",
        "STORAGE_EMULATOR_HOST",
    ]
    files = [
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AZURE_CONFIG_DIR",
        "CLOUDSDK_CONFIG",
        "DATABRICKS_CONFIG_FILE",
        "HF_HOME",
    ]
    variables.update(dict.fromkeys(endpoints, f"http://{NOWHERE}"))
    # Azure's SDK refuses any other scheme.
    variables["AZURE_AUTHORITY_HOST"] = f"https://{NOWHERE}"
    variables.update(dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], NOWHERE))
    variables.update({name: f"{empty_folder}/{name}" for name in files})
    switches = ["AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"]
    switches += ["HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET"]
    variables.update(dict.fromkeys(switches, "true"))


def clusters_on_loopback(home):
    """The variables that keep Ray and Spark to this machine."""
    # Without this file Ray asks the clouds' metadata addresses where it is, even with reports off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "http_proxy": f"http://{NOWHERE}",
        "no_proxy": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
