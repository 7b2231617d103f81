use tensorkiln_graph::Attrs;
use tensorkiln_host::{Files, Host};
use tensorkiln_tensor::Tensor;

use crate::{assert_fails, run};

#[test]
fn a_sampler_reads_its_weights_from_the_ends_of_a_file_s_lines() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("vocabulary.csv");
    let chances = |text: &str, allowed: bool| {
        std::fs::write(&path, text).unwrap();
        let folders = Vec::from_iter(allowed.then(|| folder.path().into()));
        let host = Host { files: Files::in_folders(folders), ..Host::default() };
        let attrs = Attrs::new().with("vocab_file", path.to_str().unwrap()).with("range_max", 3i64);
        let attrs = attrs.with("num_true", 3i64).with("num_sampled", 1i64).with("unique", false);
        let classes = Tensor::from_vec(&[1, 3], vec![0i64, 1, 2]).unwrap();
        run(&host, "FixedUnigramCandidateSampler", attrs, vec![classes.into()])?[1].as_tensor()?.to_f64s()
    };
    assert_eq!(chances("the,5\r\n\nof,noun,2\n1\n", true).unwrap(), [0.625, 0.25, 0.125]);
    assert_fails(chances("the,5\nof,many\n1\n", true), "vocabulary.csv");
    assert_fails(chances("the,5\n", true), "there are 1 weights");
    assert!(chances("1\n2\n3\n", false).is_err());
}
