use std::io::Write;

use serde_json::json;

use super::{PREDICT, Server};

#[test]
fn predict_takes_rows_and_columns() {
    let server = Server::of("model", &[]);
    for (request, response) in [
        // The input is declared as [?, 1], and no op minds.
        (r#"{"instances": [1.0, 2, 5e0]}"#, r#"{"predictions":[3.5,4.0,5.5]}"#),
        (r#"{"instances": [[1], [2]], "signature_name": ""}"#, r#"{"predictions":[[3.5],[4.0]]}"#),
        (r#"{"instances": [{"x": [1]}, {"x": [2]}]}"#, r#"{"predictions":[[3.5],[4.0]]}"#),
        (r#"{"instances": [NaN, Infinity, -Infinity]}"#, r#"{"predictions":[NaN,Infinity,-Infinity]}"#),
        ("\u{feff} {\r\n\t\"inputs\": 2, \"id\": {\"a\": [null]}}\r\n", r#"{"outputs":4.0}"#),
        (r#"{"inputs": {"x": [[2]], "unknown": "ignored"}}"#, r#"{"outputs":[[4.0]]}"#),
        ("{\"inputs\": 2}\0} and more", r#"{"outputs":4.0}"#),
        (r#"{"inputs": []}"#, r#"{"outputs":[]}"#),
        (
            r#"{"instances": [{"text": {"b64": "/wA="}, "index": 2}, {"index": 0, "text": "é"}], "signature_name": "pair"}"#,
            r#"{"predictions":[{"text_bytes":{"b64":"/wA="},"word":"kiln"},{"text_bytes":{"b64":"w6k="},"word":"clay"}]}"#,
        ),
        (
            r#"{"signature_name": "pair", "inputs": {"text": {"b64": "YQ=="}, "index": [1, 1]}}"#,
            r#"{"outputs":{"text_bytes":{"b64":"YQ=="},"word":["glaze","glaze"]}}"#,
        ),
    ] {
        server.post(PREDICT, request).is(response);
    }
    let many = server.post(PREDICT, &json!({"instances": vec![2; 100_000]}).to_string());
    assert_eq!(many.json(), json!({"predictions": vec![4.0; 100_000]}));
}

#[test]
fn a_tf2_model_is_served_from_its_own_folder() {
    let server = Server::of("../fixtures/tf2", &[]);
    server.post(PREDICT, r#"{"instances": [[1, 2, 3]]}"#).is(r#"{"predictions":[[22.5,27.5]]}"#);
    server.post(PREDICT, r#"{"instances": [[1, 2]]}"#).is_error(400, "MatMul");
    server
        .post(PREDICT, r#"{"signature_name": "echo", "instances": [{"b64": "YQ"}]}"#)
        .is(r#"{"predictions":["a"]}"#);
    let with_default = server.post(PREDICT, r#"{"signature_name": "scale", "inputs": {"x": 2}}"#);
    with_default.is(r#"{"outputs":{"same":2.0,"scaled":6.0}}"#);
    server.post(PREDICT, r#"{"signature_name": "rows", "instances": [0]}"#).is_error(400, "one batch size");
    let signatures =
        &server.get("/v1/models/m/metadata").json()["metadata"]["signature_def"]["signature_def"];
    assert_eq!(
        signatures["__saved_model_init_op"]["outputs"]["__saved_model_init_op"]["dtype"],
        "DT_INVALID"
    );
}

#[test]
fn a_bad_predict_request_names_the_cause() {
    let server = Server::of("model", &[]);
    for (request, message) in [
        ("", "The document is empty"),
        ("[1]", "must be a JSON object"),
        (r#"{"instances": [1,]}"#, "expected a value at offset: 17"),
        ("{}", "Missing 'inputs' or 'instances' key"),
        (r#"{"instances": [1], "inputs": [1]}"#, "not both"),
        (r#"{"instances": 1}"#, "must be a list"),
        (r#"{"instances": []}"#, "No values"),
        (r#"{"instances": [1], "signature_name": 1}"#, "must be a string"),
        (r#"{"instances": [1], "signature_name": "none"}"#, "\"none\" not found"),
        (r#"{"instances": [[1], [2, 3]]}"#, "instance 1: input \"x\": a list has 2 items"),
        (r#"{"instances": [{"x": 1}, 2]}"#, "mixes"),
        (r#"{"instances": [{"x": 1}, {}]}"#, "instance 1: Missing named input: x"),
        (r#"{"instances": [{}, {"x": 1}]}"#, "before this one lack it"),
        (r#"{"instances": [{"x": 1, "x": 2}]}"#, "given twice"),
        (r#"{"instances": [{"x": 1, "z": 2}]}"#, "not found in signature: z"),
        (r#"{"instances": ["1"]}"#, "not of expected type: float32"),
        (r#"{"signature_name": "pair", "instances": [1]}"#, "an object with the inputs: index i32[?], text"),
        (r#"{"signature_name": "pair", "inputs": {"index": 1}}"#, "Missing named input: text"),
        (r#"{"signature_name": "lookup", "instances": [3]}"#, "3"),
    ] {
        server.post(PREDICT, request).is_error(400, message);
    }
}

#[test]
fn examples_are_classified_and_regressed() {
    let server = Server::of("model", &[]);
    let post = |verb: &str, rest: &str| {
        server.post(&format!("/v1/models/m:{verb}"), &format!(r#"{{"signature_name": "{verb}", {rest}}}"#))
    };
    post("classify", r#""examples": [{"x": 1.0}, {"x": [2.0], "tags": ["a", {"b64": "YQ=="}]}]"#)
        .is(r#"{"results":[[["up",3.5],["down",-3.5]],[["up",4.0],["down",-4.0]]]}"#);
    post("regress", r#""context": {"bonus": 10}, "examples": [{"x": 1.0}, {"x": 2.0, "bonus": true}]"#)
        .is(r#"{"results":[13.5,5.0]}"#);
    post("regress", r#""examples": [{"x": 1}]"#).is_error(400, "\"x\"");
    post("regress", r#""examples": [{"x": [1, 2.0]}]"#).is_error(400, "all integers");
    post("regress", r#""examples": []"#).is_error(400, "empty");
    server
        .post("/v1/models/m:classify", r#"{"examples": [{}]}"#)
        .is_error(400, "\"serving_default\" is (x f32[?, 1])");
}

#[test]
fn routes_name_versions_and_labels() {
    let server = Server::start(&["--model_config_file=models.config"]);
    let post = |path| server.post(path, r#"{"inputs": 0}"#);
    post("/v1/models/m/versions/001:predict").is(r#"{"outputs":2.0}"#);
    post("/V1/Models/%6d/LABELS/st%61ble:Predict?x=1").is(r#"{"outputs":2.0}"#);
    post("/v1/models/m/versions/2:predict").is(r#"{"outputs":3.0}"#);
    post("/v1/models/M:predict").is_error(404, "Servable not found for request: Latest(M)");
    post("/v1/models/m/versions/3:predict").is_error(404, "Specific(m, 3)");
    post("/v1/models/m/labels/canary:predict").is_error(400, "Unrecognized servable version label: canary");
    for path in ["/v1/models/m", "/v1/models/m:train", "/v1/models/m/versions/x:predict", "/v1/other"] {
        post(path).is_error(400, "Malformed request");
    }
    server.get(PREDICT).is_error(400, "Malformed request");
    server.get("/v1/models").is_error(400, "Missing model name");
    server.get("/").is_error(404, "/v1/models/NAME");
}

#[test]
fn status_and_metadata_have_the_form_of_their_protocol_buffers() {
    let server = Server::start(&["--model_config_file=models.config"]);
    let available = |version| json!({"version": version, "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}});
    assert_eq!(
        server.get("/v1/models/m").json(),
        json!({"model_version_status": [available("2"), available("1")]})
    );
    assert_eq!(
        server.get("/v1/models/m/versions/1").json(),
        json!({"model_version_status": [available("1")]})
    );
    server.get("/v1/models/m/versions/3").is_error(404, "Could not find version 3 of model m");
    server.get("/v1/models/n").is_error(404, "Could not find any versions of model n");

    let metadata = server.get("/v1/models/m/labels/stable/metadata").json();
    assert_eq!(metadata["model_spec"], json!({"name": "m", "signature_name": "", "version": "1"}));
    let shape =
        json!({"dim": [{"size": "-1", "name": ""}, {"size": "1", "name": ""}], "unknown_rank": false});
    let tensor = |name| json!({"dtype": "DT_FLOAT", "tensor_shape": shape, "name": name});
    let (inputs, outputs) = (json!({"x": tensor("x:0")}), json!({"y": tensor("y:0")}));
    assert_eq!(
        metadata["metadata"]["signature_def"]["signature_def"]["serving_default"],
        json!({"inputs": inputs, "outputs": outputs, "method_name": "tensorflow/serving/predict", "defaults": {}})
    );
}

#[test]
fn bodies_may_be_chunked_or_packed() {
    let server = Server::of("model", &["--max_request_bytes=1000"]);
    let chunks = b"5\r\n{\"inp\r\n8\r\nuts\": 0}\r\n0\r\n\r\n";
    server.send("POST", PREDICT, "Transfer-Encoding: chunked\r\n", chunks).reply().is(r#"{"outputs":3.0}"#);
    let post_packed = |encoding: &str, text: &str| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        packer.write_all(text.as_bytes()).unwrap();
        let body = packer.finish().unwrap();
        let headers = format!("Content-Encoding: {encoding}\r\nContent-Length: {}\r\n", body.len());
        server.send("POST", PREDICT, &headers, &body).reply()
    };
    for encoding in ["gzip", "x-gzip"] {
        post_packed(encoding, r#"{"inputs": 0}"#).is(r#"{"outputs":3.0}"#);
    }
    let from_java = server.send(
        "POST",
        PREDICT,
        "Content-Encoding: UTF-8\r\nContent-Length: 13\r\n",
        br#"{"inputs": 0}"#,
    );
    from_java.reply().is(r#"{"outputs":3.0}"#);
    post_packed("gzip", &" ".repeat(1001)).is_error(413, "unpacked");
}

#[test]
fn metrics_count_requests_by_known_models() {
    let scratch = crate::Scratch::new();
    let config = scratch.write("monitoring", "prometheus_config { enable: true, path: '/own/path' }");
    let server = Server::of("model", &["--monitoring_config_file", &config]);
    for (path, body) in [(PREDICT, r#"{"inputs": 0}"#), (PREDICT, "{}"), ("/v1/models/n:predict", "{}")] {
        server.post(path, body);
    }
    for series in [
        r#":tensorflow:serving:request_count{model_name="m",status="OK"}"#,
        r#":tensorflow:serving:request_count{model_name="m",status="INVALID_ARGUMENT"}"#,
        r#":tensorflow:serving:request_count{model_name="",status="NOT_FOUND"}"#,
        r#":tensorflow:serving:request_latency_count{API="predict",entrypoint="REST",model_name="m"}"#,
        r#"tensorkiln_served_version{model_name="m",version="2"}"#,
    ] {
        assert_eq!(server.metric(series), 1.0, "{series}");
    }
    let page = server.get("/metrics").body;
    server.get("/own/path").is(&page);
    server.get("/monitoring/prometheus/metrics").is(&page);
    server.get("/healthz").is("ok");
    server.get("/readyz").is("ok");
}

#[test]
fn metrics_are_those_that_dashboards_ask_for() {
    let server = Server::of("model", &["--enable_batching"]);
    server.post(PREDICT, r#"{"inputs": [[0]]}"#);
    server.post("/v1/models/m:regress", r#"{"signature_name": "regress", "examples": [{"x": 1.0}]}"#);
    assert_eq!(server.grpc("grpc.health.v1.Health/Check", None, b"").0, 0);
    assert_eq!(
        server.grpc("tensorflow.serving.ModelService/GetModelStatus", None, b"\x0a\x03\x0a\x01m").0,
        0
    );
    for (series, value) in [
        (r#"serving:runtime_latency_count{API="Predict",model_name="m",runtime="TF1"}"#, 1.0),
        (r#"serving:runtime_latency_count{API="Regress",model_name="m",runtime="TF1"}"#, 1.0),
        (r#"serving:request_count{model_name="m",status="OK"}"#, 2.0),
        (r#"serving:request_count{model_name="",status="OK"}"#, 0.0),
        (r#"serving:batching_session:queuing_latency_count{thread_pool_name=""}"#, 2.0),
        ("core:graph_runs ", 2.0),
        ("core:graph_run_time_usecs_histogram_count ", 2.0),
    ] {
        assert_eq!(server.metric(&format!(":tensorflow:{series}")), value, "{series}");
    }
    assert!(server.metric(":tensorflow:core:graph_run_time_usecs ") > 0.0);
    let page = server.get("/metrics").body;
    for bound in [
        ",le=\"18\"",
        ",le=\"188.957\"",
        ",le=\"708235\"",
        ",le=\"1.27482e+06\"",
        "{le=\"1.024e+06\"",
        "{le=\"+Inf\"",
    ] {
        assert!(page.contains(&format!("{bound}}} ")), "{bound}");
    }
}
