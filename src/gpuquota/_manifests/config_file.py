from pathlib import Path

from gpuquota._api.config import Config
from gpuquota._api.errors import UserError
from gpuquota._manifests.convert import convert, read_file
from gpuquota._manifests.yaml import decode_text, read_documents

# The size of a ConfigMap, which is where the file lives in a cluster.
MAX_CONFIG_BYTES = 2**20


def load_config(path: Path | None) -> Config:
    return Config() if path is None else parse_config(read_file(path, MAX_CONFIG_BYTES), str(path))


def checked_config_text(path: Path) -> str:
    data = read_file(path, MAX_CONFIG_BYTES)
    parse_config(data, str(path))
    return decode_text(data, str(path)).replace("\r\n", "\n")


def parse_config(data: bytes, source: str) -> Config:
    documents = list(read_documents(data, source, unique_keys=True))
    if len(documents) > 1:
        raise UserError(f"{documents[1].where()}: a config file holds one document, and this is a second")
    return convert(documents[0], Config) if documents else Config()
