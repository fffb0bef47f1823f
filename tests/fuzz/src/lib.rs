//! Each reader as a function of bytes, with good samples for a fuzzer to start from. Whatever a
//! reader accepts is then used, since a bad value may do its harm only later. `run.sh` fuzzes them.

mod graph;
mod sealed;
mod stored;
mod text;

use std::fs;
use std::path::PathBuf;

use keyfold::{Config, Run};
use tempfile::NamedTempFile;

/// A reader under test.
pub struct Reader {
    /// What `run.sh` calls it.
    pub name: &'static str,
    /// Returns whether the input was accepted. It must not panic.
    pub read: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub samples: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub static READERS: [Reader; 7] = [
    Reader { name: "overrides", read: text::overrides, samples: text::override_samples },
    Reader { name: "numbers", read: text::numbers, samples: text::number_samples },
    Reader { name: "zoo", read: text::zoo, samples: text::zoo_samples },
    Reader { name: "checkpoint", read: stored::checkpoint, samples: stored::checkpoint_samples },
    Reader { name: "buffer", read: stored::buffer, samples: stored::buffer_samples },
    Reader { name: "policy", read: stored::policy, samples: stored::policy_samples },
    Reader { name: "graph", read: graph::graph, samples: graph::samples },
];

thread_local! {
    /// A tiny config of each algorithm.
    static CONFIGS: Vec<Config> = {
        let fixtures = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../fixtures/stopped-v1");
        let config = |run: PathBuf| Config::load(run.join("config.yaml"), &[]).unwrap();
        Run::find(fixtures).unwrap().into_iter().map(config).collect()
    };
}

/// The config that the first byte chooses, and the other bytes.
fn chosen(input: &[u8]) -> Option<(Config, &[u8])> {
    let (&choice, rest) = input.split_first()?;
    Some((CONFIGS.with(|all| all[usize::from(choice) % all.len()].clone()), rest))
}

/// One sample for each config, with the byte that chooses it.
fn for_each_config(sample: impl Fn(&Config) -> Vec<u8>) -> Vec<Vec<u8>> {
    let prefixed = |(choice, config): (u8, &Config)| [vec![choice], sample(config)].concat();
    CONFIGS.with(|all| (0..).zip(all).map(prefixed).collect())
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

fn written<E: std::fmt::Debug>(save: impl FnOnce(&std::path::Path) -> Result<(), E>) -> Vec<u8> {
    let file = NamedTempFile::new().unwrap();
    save(file.path()).unwrap();
    fs::read(file.path()).unwrap()
}

/// Otherwise a fuzzer would see only the first check of a reader.
#[test]
fn every_sample_is_accepted() {
    for Reader { name, read, samples } in &READERS {
        for sample in samples() {
            assert!(read(&sample), "{name}: {}", String::from_utf8_lossy(&sample));
        }
    }
}
