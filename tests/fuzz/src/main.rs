//! Fuzzes the reader that `READER` names, after writing its samples into the folder `CORPUS`.
#![no_main]

use std::sync::LazyLock;
use std::{env, fs, path::PathBuf};

use keyfold_fuzz::{READERS, Reader};

static READER: LazyLock<&Reader> = LazyLock::new(|| {
    let name = env::var("READER").expect("READER is set");
    READERS.iter().find(|reader| reader.name == name).expect("READER names a reader")
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = PathBuf::from(env::var_os("CORPUS").expect("CORPUS is set"));
        for (at, sample) in (READER.samples)().into_iter().enumerate() {
            fs::write(corpus.join(format!("sample-{at}")), sample).expect("CORPUS is a folder");
        }
    },
    |input: &[u8]| { (READER.read)(input); }
);
