"""The objects under one prefix of an S3-compatible bucket."""

import hashlib
import os

from pyarrow import fs


def md5_digest(content: bytes) -> str:
    """The checksum that `Bucket.holds` takes. S3 tells an object's MD5 without sending it."""
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


class Bucket:
    """Every call may raise `OSError`. `$AWS_ENDPOINT_URL` names a server other than Amazon's."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.name = root.partition("/")[0]
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        self._fs = fs.S3FileSystem(
            endpoint_override=endpoint or None,
            region=(region or "us-east-1") if endpoint else fs.resolve_s3_region(self.name),
            connect_timeout=5,
            request_timeout=20,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
        )

    def exists(self) -> bool:
        return self._fs.get_file_info(self.name).type != fs.FileType.NotFound

    def names(self) -> set[str]:
        everything = fs.FileSelector(self.root, allow_not_found=True, recursive=True)
        found = self._fs.get_file_info(everything)
        return {one.path.removeprefix(f"{self.root}/") for one in found if one.is_file}

    def holds(self, name: str, wanted: str) -> bool:
        """Whether the object's content has this digest.

        Its ETag says so if it was sent whole or as one part. Otherwise it has to be read.
        """
        as_one_part = f"{md5_digest(bytes.fromhex(wanted))}-1"
        with self._fs.open_input_stream(f"{self.root}/{name}", compression=None) as file:
            tag = file.metadata().get("ETag", b"").decode().strip('"')
            if tag in (wanted, as_one_part):
                return True
            return md5_digest(file.readall()) == wanted

    def read(self, name: str) -> bytes:
        with self._fs.open_input_stream(f"{self.root}/{name}", compression=None) as file:
            return file.readall()

    def write(self, name: str, content: bytes) -> None:
        with self._fs.open_output_stream(f"{self.root}/{name}", compression=None) as file:
            file.write(content)

    def copy(self, name: str, other_root: str) -> None:
        self._fs.copy_file(f"{self.root}/{name}", f"{other_root}/{name}")

    def delete(self, name: str) -> None:
        self._fs.delete_file(f"{self.root}/{name}")
