#![cfg_attr(fuzzing, no_main)]

tensorkiln_fuzz::target!(tokenizer);
