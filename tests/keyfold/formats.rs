//! Stored data keeps opening. `tests/fixtures` has a small sample of each version of each format.

use std::fs;
use std::path::PathBuf;

use keyfold::Config;
use keyfold::prelude::*;
use keyfold::rl::nn::{Activation, Encoding, Linear, Mlp};
use keyfold::rl::{Policy, evaluate};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures", name].iter().collect()
}

#[test]
fn a_version_1_run_opens_and_its_policy_balances_the_pole() {
    let manifest: Value =
        serde_json::from_slice(&fs::read(fixture("run-v1/manifest.json")).unwrap()).unwrap();
    assert_eq!(manifest["format_version"], 1);
    let digest = Sha256::digest(fs::read(fixture("run-v1/policy.safetensors")).unwrap());
    assert_eq!(manifest["digests"]["policy"], format!("{digest:x}"));
    assert_eq!(Config::load(fixture("run-v1/config.yaml"), &[]).unwrap().network.hidden, [8]);

    let policy = Policy::load(fixture("run-v1/policy.safetensors")).unwrap();
    let factory = EnvFactory::new(|| Ok(keyfold::envs::CartPole::v1()));
    assert!(
        evaluate(&factory, 10, Key::new(0), |seen| policy.act(seen)).unwrap().mean_return()
            >= 475.0
    );
}

#[test]
fn a_saved_policy_acts_as_it_did() {
    let reverse = Linear { weight: Array::eye(3).flip(0), bias: Array::zeros([3]) };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("policy");
    Policy::argmax(Encoding::OneHot(3), Mlp::new(vec![reverse], Activation::Relu))
        .save(&path)
        .unwrap();
    assert_eq!(Policy::load(&path).unwrap().act(&Array::arange(3)), Array::from([2, 1, 0]));
}

#[test]
fn a_damaged_or_newer_policy_is_an_error_or_the_same_policy() {
    let whole = fs::read(fixture("run-v1/policy.safetensors")).unwrap();
    let original = tree::leaves(&Policy::load(fixture("run-v1/policy.safetensors")).unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |bytes: &[u8]| {
        fs::write(file.path(), bytes).unwrap();
        Policy::load(file.path())
    };
    for at in 0..whole.len() {
        assert!(load(&whole[..at]).is_err());
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(load(&flipped).iter().all(|policy| tree::leaves(policy) == original), "byte {at}");
    }
    let version = whole.windows(4).position(|bytes| bytes == br#"\":1"#).unwrap() + 3;
    let newer = [&whole[..version], b"9", &whole[version + 1..]].concat();
    assert!(load(&newer).unwrap_err().to_string().contains("its format is version 9"));
}
