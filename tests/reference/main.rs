//! Runs the cases that JAX, Gymnasium and their kin produced. `README.md` describes them.
//!
//! The data is read from `KEYFOLD_REFERENCE_DIR` if that is set. Cases are chosen by what they are
//! and never by id, so data generated from another seed must pass too.

mod harness;

#[test]
fn random_cases_pass() {
    harness::run_family("random", harness::random::FAMILY);
}

#[test]
fn array_cases_pass() {
    harness::run_family("array", harness::array::FAMILY);
}

#[test]
fn environment_cases_pass() {
    harness::run_family("envs", harness::envs::FAMILY);
}

#[test]
fn minatar_cases_pass() {
    harness::run_family("minatar", harness::envs::FAMILY);
}

#[test]
fn rl_cases_pass() {
    harness::run_family("rl", harness::rl::FAMILY);
}
