//! Runs the cases that JAX, Gymnasium and their kin produced. `README.md` describes them.
//!
//! The data is read from `KEYFOLD_REFERENCE_DIR` if that is set. Cases are chosen by what they are
//! and never by id, so data generated from another seed must pass too.

mod exports;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
#[path = "../support/gpu.rs"]
mod gpu;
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
fn complex_and_quantised_cases_pass() {
    harness::run_family("numbers", harness::array::FAMILY);
}

#[test]
fn function_cases_pass() {
    harness::run_family("functions", harness::array::FAMILY);
}

#[test]
fn environment_cases_pass() {
    harness::run_family("envs", harness::envs::FAMILY);
}

#[test]
fn array_environments_pass_their_twins_cases() {
    harness::array_envs::run();
}

#[test]
fn minatar_cases_pass() {
    harness::run_family("minatar", harness::minatar::FAMILY);
}

#[test]
fn game_cases_pass() {
    harness::run_family("games", harness::games::FAMILY);
}

#[test]
fn rl_cases_pass() {
    harness::run_family("rl", harness::rl::FAMILY);
}

#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod on_the_gpu {
    use keyfold::array::with_default_device;

    use crate::gpu::gpu;

    #[test]
    fn random_cases_pass() {
        with_default_device(gpu(), super::random_cases_pass);
    }

    #[test]
    fn array_cases_pass() {
        with_default_device(gpu(), super::array_cases_pass);
    }

    #[test]
    fn complex_and_quantised_cases_pass() {
        with_default_device(gpu(), super::complex_and_quantised_cases_pass);
    }

    #[test]
    fn function_cases_pass() {
        with_default_device(gpu(), super::function_cases_pass);
    }

    #[test]
    fn rl_cases_pass() {
        with_default_device(gpu(), super::rl_cases_pass);
    }
}
