#![cfg_attr(fuzzing, no_main)]

tensorkiln_fuzz::target!(graph);

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match tensorkiln_fuzz::mutate_graph(&data[..size], seed.into()).filter(|graph| graph.len() <= max_size) {
        Some(graph) => {
            data[..graph.len()].copy_from_slice(&graph);
            graph.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
});
