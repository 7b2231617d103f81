"""On a real cluster of two executors, each a process of its own on this machine."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tensorkiln

pyspark = pytest.importorskip("pyspark", reason="scripts/test --spark installs it")

from pyspark.errors import PythonException  # noqa: E402
from pyspark.sql import SparkSession, functions  # noqa: E402

import tensorkiln.spark  # noqa: E402
from tensorkiln.spark import predict_udf  # noqa: E402


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.task.cpus": "3",
        "spark.task.maxFailures": "1",
        # The first job waits for both executors.
        "spark.cores.max": "6",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder),
    }
    environment = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_HOME": os.path.dirname(pyspark.__file__),
        "PYSPARK_PYTHON": sys.executable,
        # The JVMs are short-lived, so optimising does not pay.
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        with SparkSession.builder.master("local-cluster[2,3,1024]").config(map=settings).getOrCreate() as session:
            yield session


def test_two_executors_load_once_each_and_agree_with_one_process(spark, root, tmp_path, monkeypatch):
    path, log = root / "examples" / "digits" / "model", tmp_path / "loads"
    model = tensorkiln.load(path)

    def load_and_tell(**options):
        with open(log, "a") as file:
            print(os.getpid(), os.getppid(), options["threads"], file=file)
        return model._load_again(**options)

    telling = SimpleNamespace(signatures=model.signatures, _load_again=load_and_tell)
    monkeypatch.setattr(tensorkiln.spark, "load", lambda path: telling)
    images = np.random.default_rng(0).integers(0, 17, (400, 8, 8)).astype(np.float32)
    rows = [(i, image.tolist(), image.ravel().tolist()) for i, image in enumerate(images)]
    frame = spark.createDataFrame(rows, "id int, nested array<array<float>>, flat array<double>").repartition(8)

    predict = predict_udf(path, batch_size=16)
    scored = frame.select("id", predict("nested").alias("a"), predict(images=frame.flat).alias("b"))
    assert scored.schema["a"].dataType.simpleString() == "struct<digit:bigint,probabilities:array<float>>"
    scored = sorted(scored.collect())

    expected = model.signatures["serving_default"](images=images)
    for results in [[row.a for row in scored], [row.b for row in scored]]:
        assert [it.digit for it in results] == expected["digit"].tolist()
        np.testing.assert_allclose([it.probabilities for it in results], expected["probabilities"], atol=1e-5)
    workers, executors, threads = zip(*(line.split() for line in log.read_text().splitlines()), strict=True)
    assert (len(set(workers)), len(set(executors)), set(threads)) == (len(workers), 2, {"3"})


def test_strings_and_several_inputs(spark, fixtures):
    frame = spark.createDataFrame([("é", 1.5), ("", 2.0)], "text string, x double").coalesce(1)
    echo = predict_udf(fixtures / "tf2", "echo")
    scale = predict_udf(fixtures / "tf2", "scale", outputs=["scaled"])
    columns = [echo("text"), echo(functions.encode("text", "utf-8")), scale(x="x"), scale(x="x", factor="x")]
    assert [[struct[0] for struct in row] for row in frame.select(*columns).collect()] == [
        [["é"], ["é"], [4.5], [2.25]],
        [[""], [""], [6.0], [4.0]],
    ]


def test_a_workers_error_reaches_the_driver(spark, fixtures):
    frame = spark.createDataFrame([([1.0, 2.0, 3.0],), ([1.0],)], "x array<float>").coalesce(1)
    with pytest.raises(PythonException, match="arrays of shapes"):
        frame.select(predict_udf(fixtures / "tf2")("x")).collect()


def test_rows_that_cannot_be_a_batch_are_refused(model):
    spec = model.signatures["serving_default"].inputs["x"]
    with pytest.raises(ValueError, match="cannot take a null"):
        tensorkiln.spark._from_rows(spec, np.array([np.ones(3), None], dtype=object))
    with pytest.raises(ValueError, match=r"cannot take rows of shape \(\)"):
        tensorkiln.spark._from_rows(spec, np.ones(6))
    with pytest.raises(ValueError, match="for 2 rows"):
        tensorkiln.spark._to_rows(spec, np.ones((3, 2)), 2)


def test_mistakes_are_found_on_the_driver(fixtures):
    path = fixtures / "tf2"
    with pytest.raises(ValueError, match="the outputs are: y"):
        predict_udf(path, outputs=["z"])
    with pytest.raises(ValueError, match="batches of 0"):
        predict_udf(path, batch_size=0)
    with pytest.raises(tensorkiln.UnsupportedError, match="count"):
        predict_udf(path, "increment")
    for positional, named in [((), {}), (("a", "b"), {}), ((), {"y": "a"})]:
        with pytest.raises(ValueError, match="inputs: factor, x"):
            predict_udf(path, "scale")(*positional, **named)
