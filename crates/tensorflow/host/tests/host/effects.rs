use std::time::UNIX_EPOCH;

use tensorkiln_graph::Attrs;
use tensorkiln_host::Host;

use crate::{assert_fails, run, text};

#[test]
fn printing_goes_to_a_stream_and_never_to_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let print = |stream: &str| {
        let attrs = Attrs::new().with("output_stream", stream).with("end", "");
        run(&Host::default(), "PrintV2", attrs, vec![text("").into()])
    };
    assert!(print("stdout").is_ok() && print("log(info)").is_ok());
    assert_fails(print("elsewhere"), "not an output stream");
    assert_fails(print(&format!("file://{}/log", folder.path().display())), "may not write");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_timestamp_counts_seconds_since_the_epoch() {
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let before = now();
    let stamp = run(&Host::default(), "Timestamp", Attrs::new(), vec![]).unwrap();
    assert!((before..=now()).contains(&stamp[0].as_tensor().unwrap().to_scalar().unwrap()));
}
