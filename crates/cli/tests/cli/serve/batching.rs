use super::versions::{install, put};
use super::{PREDICT, Pending, SPIN, Server};
use crate::Scratch;

fn batching_server(parameters: &str) -> Server {
    batching_server_of("model/1", parameters, &[])
}

fn batching_server_of(model: &str, parameters: &str, flags: &[&str]) -> Server {
    let scratch = Scratch::new();
    let file = scratch.write("batching", format!("num_batch_threads {{ value: 1 }} {parameters}"));
    Server::of(model, &[&["--enable_batching=true", "--batching_parameters_file", &file], flags].concat())
}

fn request(signature: &str, instances: &str) -> String {
    format!(r#"{{"signature_name": "{signature}", "instances": {instances}}}"#)
}

/// Queues the requests in order while the only thread is busy, and then frees it.
fn together<const N: usize>(server: &Server, requests: [String; N]) -> [Pending; N] {
    let _busy = server.begin_post(PREDICT, SPIN);
    server.await_load(1, 0);
    let mut queued = 0;
    requests.map(|request| {
        let pending = server.begin_post(PREDICT, &request);
        queued += 1;
        server.await_load(1, queued);
        pending
    })
}

fn looked_up(batch_size: usize, words: &[&str]) -> String {
    let rows = words.iter().map(|word| serde_json::json!({"batch_size": batch_size, "word": word}));
    serde_json::json!({"predictions": rows.collect::<Vec<_>>()}).to_string()
}

#[test]
fn waiting_requests_share_a_padded_batch() {
    let server = batching_server("max_batch_size { value: 4 } allowed_batch_sizes: [2, 4]");
    let [a, b, c] = together(&server, ["[2]", "[0, 1]", "[1, 1]"].map(|indices| request("lookup", indices)));
    a.reply().is(&looked_up(4, &["kiln"]));
    b.reply().is(&looked_up(4, &["clay", "glaze"]));
    c.reply().is(&looked_up(2, &["glaze", "glaze"]));
    server.post(PREDICT, &request("lookup", "[0, 0, 0, 0, 0]")).is_error(400, "Task size 5 is larger");

    let pairs = ["a", "b"].map(|text| request("pair", &format!(r#"[{{"text": "{text}", "index": 0}}]"#)));
    for (pending, encoded) in together(&server, pairs).into_iter().zip(["YQ==", "Yg=="]) {
        assert_eq!(pending.reply().json()["predictions"][0]["text_bytes"]["b64"], encoded);
    }
}

#[test]
fn a_bad_request_fails_alone() {
    let server = batching_server("");
    let [a, bad, b] = together(&server, ["[0]", "[9]", "[2]"].map(|indices| request("lookup", indices)));
    a.reply().is(&looked_up(1, &["clay"]));
    bad.reply().is_error(400, "9");
    b.reply().is(&looked_up(1, &["kiln"]));
}

#[test]
fn other_shapes_and_calls_with_effects_are_kept_apart() {
    let server = batching_server("");
    let [a, wide, b] = together(&server, ["[[2]]", "[[4, 6]]", "[[8]]"].map(|rows| request("", rows)));
    a.reply().is(r#"{"predictions":[[3.0]]}"#);
    wide.reply().is(r#"{"predictions":[[4.0,5.0]]}"#);
    b.reply().is(r#"{"predictions":[[6.0]]}"#);
    assert_eq!(server.metric(r#"tensorkiln_batch_rows_count{model_name="m"}"#), 2.0);

    let [first, second] = together(&server, ["[0]", "[0]"].map(|by| request("count", by)));
    first.reply().is(r#"{"predictions":[1]}"#);
    second.reply().is(r#"{"predictions":[2]}"#);
}

#[test]
fn a_request_waits_until_its_batch_is_full_or_its_time_is_up() {
    let patient = "max_batch_size { value: 2 } batch_timeout_micros { value: 900000000 }";
    let server = batching_server(&format!("{patient} max_enqueued_batches {{ value: 1 }}"));
    let first = server.begin_post(PREDICT, &request("lookup", "[0]"));
    server.await_load(0, 1);
    server.post(PREDICT, &request("lookup", "[1, 1]")).is_error(503, "max_enqueued_batches");
    server.post(PREDICT, &request("lookup", "[1]")).is(&looked_up(2, &["glaze"]));
    first.reply().is(&looked_up(2, &["clay"]));

    let server = batching_server("batch_timeout_micros { value: 20000 }");
    server.post(PREDICT, &request("lookup", "[1]")).is(&looked_up(1, &["glaze"]));
}

#[test]
fn padding_that_has_no_room_is_left_out() {
    let parameters = "max_batch_size { value: 1000 } allowed_batch_sizes: [1000]";
    let server = batching_server_of(
        "model/1",
        parameters,
        &["--max_request_bytes=1000", "--max_in_flight_bytes=4000"],
    );
    let [a, b] = together(&server, ["[0]", "[2]"].map(|indices| request("lookup", indices)));
    a.reply().is(&looked_up(1, &["clay"]));
    b.reply().is(&looked_up(1, &["kiln"]));
}

#[test]
fn rows_that_depend_on_their_neighbours_are_not_batched() {
    let patient = "max_batch_size { value: 2 } batch_timeout_micros { value: 900000000 }";
    for (signature, rows, answers) in [
        ("share", ["[1]", "[3]"], ["[1.0]", "[1.0]"]),
        ("share", ["[2]", "[2]"], ["[1.0]", "[1.0]"]),
        ("running", ["[1]", "[3]"], ["[1.0]", "[3.0]"]),
        ("two", ["[1]", "[3]"], ["[0,1]", "[0,1]"]),
    ] {
        let server = batching_server_of("unruly", patient, &[]);
        let pending = rows.map(|rows| server.begin_post(PREDICT, &request(signature, rows)));
        for (pending, answer) in pending.into_iter().zip(answers) {
            pending.reply().is(&format!(r#"{{"predictions":{answer}}}"#));
        }
        // From now on, a request does not wait for a batch.
        assert_eq!(server.post(PREDICT, &request(signature, rows[0])).status, 200);
    }
}

#[test]
fn a_lone_request_is_padded_to_an_allowed_size() {
    let split = "enable_large_batch_splitting { value: true } max_execution_batch_size { value: 4 }";
    let server =
        batching_server(&format!("max_batch_size {{ value: 8 }} allowed_batch_sizes: [2, 4, 8] {split}"));
    server.post(PREDICT, &request("lookup", "[2]")).is(&looked_up(2, &["kiln"]));
    server.post(PREDICT, &request("lookup", "[0, 0, 0]")).is(&looked_up(4, &["clay"; 3]));
    server.post(PREDICT, &request("lookup", "[0, 0, 0, 0, 0]")).is(&looked_up(5, &["clay"; 5]));
    server.post(PREDICT, &request("lookup", "[9]")).is_error(400, "9");
}

/// Its warm-up file has a single row too, after a record of no kind.
#[test]
fn an_export_for_one_batch_size_takes_single_rows() {
    let patient =
        "max_batch_size { value: 8 } allowed_batch_sizes: [2, 4, 8] batch_timeout_micros { value: 100000 }";
    let server = batching_server_of("rigid", patient, &[]);
    server.post(PREDICT, &request("", "[[3]]")).is(r#"{"predictions":[6.0]}"#);
    let pending =
        [1, 2, 3, 4, 5, 6].map(|x| (x, server.begin_post(PREDICT, &request("", &format!("[[{x}]]")))));
    for (x, pending) in pending {
        pending.reply().is(&format!(r#"{{"predictions":[{}.0]}}"#, 2 * x));
    }
    server.post(PREDICT, &request("bare", "[[1], [2], [3]]")).is(r#"{"predictions":[2.0,4.0,6.0]}"#);
}

#[test]
fn padded_requests_do_not_earn_trust_for_batches() {
    let parameters =
        "max_batch_size { value: 2 } allowed_batch_sizes: [2] batch_timeout_micros { value: 50000 }";
    let server = batching_server_of("unruly", parameters, &[]);
    for _ in 0..10 {
        server.post(PREDICT, &request("running", "[1]")).is(r#"{"predictions":[1.0]}"#);
    }
    let [first, second] = ["[1]", "[3]"].map(|rows| server.begin_post(PREDICT, &request("running", rows)));
    first.reply().is(r#"{"predictions":[1.0]}"#);
    second.reply().is(r#"{"predictions":[3.0]}"#);
}

#[test]
fn each_version_may_have_its_own_parameters() {
    let scratch = Scratch::new();
    install(&scratch, 1, "model/1");
    let common = "max_batch_size { value: 2 } allowed_batch_sizes: [2]";
    let server = batching_server_of(&scratch.path(""), common, &["--enable_per_model_batching_parameters"]);
    server.post(PREDICT, &request("lookup", "[2]")).is(&looked_up(1, &["kiln"]));

    put(&scratch, 2, "batching_params.pbtxt", b"max_batch_size { value: 0 }");
    install(&scratch, 2, "model/2");
    server.await_state(2, "END", "max_batch_size is 0");
    put(&scratch, 2, "batching_params.pbtxt", b"max_batch_size { value: 3 } allowed_batch_sizes: 3");
    server.await_state(2, "AVAILABLE", "");
    server.post(PREDICT, &request("lookup", "[2]")).is(&looked_up(3, &["kiln"]));
}
