"""S3 servers and options other than the plain ones, on moto behind a proxy that plays a dialect."""

import pytest

import mr_dag as mr
from mr_dag.output.filesystems.s3 import S3OutputFileSystem
from tests.fixtures.reading import read
from tests.output.driving import Place, claim, write

pytestmark = pytest.mark.parametrize("faulty", ["s3"], indirect=True)


def like_ceph(method, headers):
    if method == "DELETE":
        del headers["If-Match"]
    elif method == "PUT" and '"' in headers.get("If-Match", ""):
        return 412


def without_conditional_delete(method, headers):
    return 501 if method == "DELETE" and "If-Match" in headers else None


@pytest.mark.parametrize("dialect", [like_ceph, without_conditional_delete])
def test_a_ledger_is_never_deleted_by_a_server_that_would_not_check_it(faulty, dialect):
    faulty.proxy.dialect = dialect
    out = Place(f"{faulty.url}/out", faulty.options, faulty.direct.bucket, keeps_ledger=True)
    claim(out.folder()).abort()
    out.put("theirs.txt", b"theirs")
    assert read(mr.read_text(out.url, storage_options=out.options)) == ["theirs"]
    out.fs.rm_file(f"{out.root}/theirs.txt")
    for lines in (["a"], ["b"]):
        write(out.folder("overwrite"), lines)
        assert out.lines() == lines
    out.assert_tidy()
    assert "out/_mr_dag/ledger" in faulty.direct.names()


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
@pytest.mark.parametrize("status", [None, 412, 501])
def test_a_server_that_ignores_or_refuses_a_condition_is_refused_at_once(faulty, header, status):
    def dialect(method, headers):
        if header in headers:
            del headers[header]
            return status

    faulty.proxy.dialect = dialect
    with pytest.raises(mr.OutputError, match=f"does not honour {header} on PutObject"):
        claim(Place(f"{faulty.url}/out", faulty.options).folder())
    assert faulty.direct.names() == []


def with_arguments(faulty, **arguments):
    return faulty.direct.options | {"s3_additional_kwargs": arguments}


def test_only_the_parts_are_archived(faulty):
    url, options = faulty.url, with_arguments(faulty, StorageClass="GLACIER")
    rows = mr.from_items([1, 0]).map(lambda n: str(1 // n))
    job = rows.write_text(f"{url}/out", mode="append", storage_options=options)
    for job_id in ("one", "two", "two"):
        result = job.run(local=True, job_id=job_id, max_bad_records=1, cache=f"{url}/cache")
        assert len(result.skipped) == 1
    files = faulty.direct.fs.find(faulty.direct.root, detail=True)
    archived = [path for path in files if files[path]["StorageClass"] == "GLACIER"]
    assert archived and archived == [path for path in files if "/out/part-" in path]


def test_archived_parts_that_differ_in_their_columns_are_not_published(faulty):
    options = with_arguments(faulty, StorageClass="DEEP_ARCHIVE")
    rows = mr.from_items([{"a": 1}, {"a": 1, "b": 2}], 2)
    with pytest.raises(mr.Error, match="archived ones cannot be read"):
        rows.write_csv(f"{faulty.url}/out", storage_options=options).run(local=True)
    assert faulty.direct.names() == []


@pytest.mark.parametrize("algorithm", [None, "CRC32", "SHA1", "SHA256"])
def test_an_upload_is_completed_with_the_checksums_that_it_named(faulty, monkeypatch, algorithm):
    call, completed = S3OutputFileSystem._call, []

    def calling(fs, method, **arguments):
        """S3 gives a piece's checksum back, where moto does not."""
        completed.extend(arguments.get("MultipartUpload", {}).get("Parts", ()))
        answer = call(fs, method, **arguments)
        return (
            answer | {f"Checksum{algorithm or 'CRC32'}": "AAAA"}
            if "PartNumber" in arguments
            else answer
        )

    monkeypatch.setattr(S3OutputFileSystem, "_call", calling)
    named = {"ChecksumAlgorithm": algorithm} if algorithm else {}
    write(Place(f"{faulty.url}/out", with_arguments(faulty, **named)).folder(), ["a"])
    sums = [name for piece in completed for name in piece if name.startswith("Checksum")]
    assert sums == ([f"Checksum{algorithm}"] if algorithm else [])


def test_an_access_point(faulty):
    """botocore puts its name in the host, so the request reaches moto as if through a proxy."""
    bucket = faulty.direct.bucket
    bucket.fs.call_s3("create_bucket", Bucket=f"{bucket.name}-123456789012")
    url = f"s3://arn:aws:s3:us-east-1:123456789012:accesspoint/{bucket.name}/out"
    options = bucket.options | {
        "endpoint_url": bucket.endpoint.replace("127.0.0.1", "localhost"),
        "config_kwargs": {"proxies": {"http": bucket.endpoint}},
    }
    for lines in (["a"], ["b"]):
        write(Place(url, options).folder("overwrite"), lines)
    assert read(mr.read_text(url, storage_options=options)) == ["b"]
    assert Place(f"{bucket.url}-123456789012/out", bucket.options).lines() == ["b"]
