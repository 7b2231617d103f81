//! What a table cannot say of the ops that sample classes, crops, regions and noise: what their later calls give.

use itertools::Itertools;
use tensorkiln_limits::Budget;
use tensorkiln_runtime::Session;

use crate::graph::{CaseGraph, Device, Inputs, build};
use crate::notation::Case;

fn load(call: &str) -> (CaseGraph, Session) {
    let graph = build(&Case::parse(&format!("{call} -> error")).unwrap().call, Inputs::Constant).unwrap();
    let session = graph.session(Device::Cpu).unwrap();
    (graph, session)
}

fn first_output(graph: &CaseGraph, session: &Session) -> Vec<f64> {
    graph.run(session).unwrap()[0].to_f64s().unwrap()
}

fn three_calls(call: &str) -> [Vec<i64>; 3] {
    let (graph, session) = load(call);
    [(); 3].map(|()| first_output(&graph, &session).into_iter().map(|x| x as i64).collect())
}

#[test]
fn seeded_ops_go_on_as_tensorflow_s_do() {
    assert_eq!(
        three_calls(
            "LogUniformCandidateSampler num_true=1 num_sampled=4 unique=true range_max=50 seed=7 i64:[[1]]"
        ),
        [[0, 12, 34, 13], [10, 0, 3, 27], [3, 2, 22, 0]]
    );
    assert_eq!(
        three_calls(
            "LearnedUnigramCandidateSampler num_true=3 num_sampled=6 unique=false range_max=11 seed=7 i64:[[9,9,2],[9,10,9]]"
        ),
        [[9, 6, 4, 2, 8, 9], [5, 9, 0, 5, 9, 1], [9, 9, 9, 10, 10, 6]]
    );
    assert_eq!(
        three_calls("SampleDistortedBoundingBoxV2 seed=7 [400,500,3] [[[0.0,0.0,1.0,1.0]]] 0.1"),
        [[84, 32, 0], [4, 93, 0], [98, 191, 0]]
    );
    assert_eq!(
        three_calls("FractionalMaxPool pooling_ratio=[1,1,1.4,1] deterministic=true seed=7 i32(1,1,10,1)"),
        [[2, 3, 5, 6, 7, 9, 10]; 3]
    );
}

#[test]
fn without_a_seed_only_deterministic_pooling_repeats_itself() {
    let pooling =
        |attr| three_calls(&format!("FractionalMaxPool pooling_ratio=[1,1,1.5,1] {attr} i32(1,1,150,1)"));
    assert!(pooling("deterministic=true").iter().all_equal());
    assert!(pooling("deterministic=false").iter().all_unique());
    let sampler = "UniformCandidateSampler num_true=1 num_sampled=9 unique=true range_max=99999 i64:[[1]]";
    assert!([three_calls(sampler), three_calls(sampler)].concat().iter().all_unique());
}

#[test]
fn a_copy_of_a_sampler_has_its_counts() {
    let (graph, session) =
        load("LearnedUnigramCandidateSampler num_true=2 num_sampled=1 unique=false range_max=8 i64:[[3,3]]");
    let chance = |session| graph.run(session).unwrap()[1].to_f64s().unwrap()[0] as f32;
    assert_eq!(chance(&session), 1.0 / 8.0);
    let saved = session.host().snapshot(session.graph(), b"", Budget::UNLIMITED).unwrap();
    let copy = graph.session(Device::Cpu).unwrap();
    copy.host().resume(copy.graph(), b"", &saved, Budget::UNLIMITED).unwrap();
    assert_eq!([chance(&session), chance(&copy)], [3.0 / 10.0; 2]);
}

#[test]
fn beyond_its_image_a_glimpse_shows_fresh_noise_like_the_image() {
    // The second deviation is that of a standard normal that is clipped at 1.
    for (noise, deviation) in [("uniform", 3f64.sqrt().recip()), ("gaussian", 0.7184)] {
        let attrs = format!("uniform_noise=false noise={noise} centered=false normalized=false");
        let (graph, session) =
            load(&format!("ExtractGlimpseV2 {attrs} [[[[4.0],[6.0]]]] [100,100] [[0.0,0.0]]"));
        let pixels = first_output(&graph, &session);
        assert_eq!(pixels[..2], [4.0, 6.0]);
        assert!(pixels.iter().all(|pixel| (4.0..=6.0).contains(pixel)));
        let moment = |power| pixels.iter().map(|pixel| (pixel - 5.0).powi(power)).sum::<f64>() / 1e4;
        assert!(moment(1).abs() < 0.05 && (moment(2).sqrt() - deviation).abs() < 0.03, "{noise}");
        assert_ne!(pixels, first_output(&graph, &session));
    }
}
