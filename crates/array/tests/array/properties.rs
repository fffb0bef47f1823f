//! Seeded checks that the ways of running a random program agree.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::{env, io};

use keyfold_array::prelude::*;
use keyfold_array::{SimdLevel, without_jit};
use proptest::prelude::{ProptestConfig, Strategy};
use proptest::test_runner::{RngSeed, TestRunner};

use crate::assert_close;
use crate::programs::{Program, programs};

/// `PROPTEST_CASES` asks for more cases, and `PROPTEST_RNG_SEED` for different cases.
fn check(cases: u32, strategy: impl Strategy<Value = Program>, property: impl Fn(Program)) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let mut runner = TestRunner::new(proptest::test_runner::contextualize_config(config));
    let outcome = runner.run(&strategy, |program| {
        property(program);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn compiled_code_equals_eager_code() {
    check(400, programs(12, 70, 40), |program| {
        let eager = without_jit(|| program.run(program.inputs(0, DType::F32)));
        let compiled = jit(|inputs| program.run(inputs));
        let shared = program.inputs(0, DType::F32);
        assert_close(&compiled(shared.clone()), &eager, 2e-4);
        assert_close(&program.run(shared.clone()), &eager, 2e-4);
        assert_eq!(
            shared,
            program.inputs(0, DType::F32),
            "an argument that is shared must not change"
        );
        // An unshared argument's memory is reused, which must not change the results either.
        assert_eq!(compiled(program.inputs(0, DType::F32)), compiled(shared));
    });
}

#[test]
fn compiled_gradients_equal_eager_ones() {
    check(200, programs(8, 40, 20), |program| {
        let gradient = grad(|inputs| program.loss(inputs));
        let inputs = program.inputs(0, DType::F64);
        assert_close(&jit(&gradient)(inputs.clone()), &without_jit(|| gradient(inputs)), 1e-9);
    });
}

/// The change in `function` for a small step along `direction`, over the step's length.
fn slope<T: Tree>(
    function: impl Fn(Vec<Array>) -> T,
    at: &Vec<Array>,
    direction: &Vec<Array>,
) -> T {
    const STEP: f64 = 1e-7;
    let [ahead, behind] =
        [STEP, -STEP].map(|step| function(tree::zip_map(at, direction, |x, d| x + step * d)));
    tree::zip_map(&ahead, &behind, |ahead, behind| (ahead - behind) / (2.0 * STEP))
}

fn dot(left: &[Array], right: &[Array]) -> Array {
    left.iter()
        .zip(right)
        .map(|(left, right)| (left * right).sum())
        .reduce(|sum, term| sum + term)
        .unwrap()
}

#[test]
fn gradients_match_finite_differences() {
    check(400, programs(8, 6, 5), |program| {
        let [at, direction] = [0, 1].map(|draw| program.inputs(draw, DType::F64));
        let loss = |inputs| program.loss(inputs);
        assert_close(
            &dot(&jit(grad(loss))(at.clone()), &direction),
            &slope(loss, &at, &direction),
            1e-6,
        );
    });
}

#[test]
fn second_derivatives_match_finite_differences_of_gradients() {
    check(200, programs(5, 5, 4), |program| {
        let [at, direction] = [0, 1].map(|draw| program.inputs(draw, DType::F64));
        let gradient = grad(|inputs| program.loss(inputs));
        let curvature = jit(grad(|inputs| dot(&gradient(inputs), &direction)))(at.clone());
        assert_close(&curvature, &slope(jit(&gradient), &at, &direction), 1e-5);
    });
}

#[test]
fn vmap_equals_a_loop() {
    check(300, programs(8, 20, 5), |program| {
        let batch: Vec<_> = (0..3).map(|draw| program.inputs(draw, DType::F64)).collect();
        // The first three inputs differ by member, and the rest are shared.
        let run = |own: Vec<Array>| program.run([&own, &batch[0][3..]].concat());
        let members: Vec<_> = batch.iter().map(|inputs| inputs[..3].to_vec()).collect();
        let looped = tree::stack(&members.iter().cloned().map(run).collect::<Vec<_>>());
        assert_close(&vmap(run)(tree::stack(&members)), &looped, 1e-10);
        let last = tree::map(&tree::stack(&members), |leaf| leaf.moveaxis(0, -1));
        assert_close(&jit(vmap_axes(run, -1, 0))(last), &looped, 1e-10);
    });
}

#[test]
fn vmap_and_grad_nest_in_either_order() {
    check(150, programs(6, 5, 4), |program| {
        let members: Vec<_> = (0..3).map(|draw| program.inputs(draw, DType::F64)).collect();
        let loss = |inputs| program.loss(inputs);
        let looped = tree::stack(&members.iter().cloned().map(grad(loss)).collect::<Vec<_>>());
        assert_close(&jit(vmap(grad(loss)))(tree::stack(&members)), &looped, 1e-9);
        assert_close(
            &grad(|batch| vmap(jit(loss))(batch).sum())(tree::stack(&members)),
            &looped,
            1e-9,
        );
    });
}

/// The level is fixed for a process, so this test runs itself again under each level.
#[test]
fn every_simd_level_gives_the_same_bits() {
    const MARK: &str = "bits of all programs:";
    if env::var_os("KEYFOLD_TEST_CHILD").is_some() {
        let hasher = std::cell::RefCell::new(DefaultHasher::new());
        check(150, programs(10, 70, 40), |program| {
            let results =
                jit(value_and_grad(|inputs| program.loss(inputs)))(program.inputs(0, DType::F32));
            tree::for_each(&results, |leaf| leaf.as_bytes().hash(&mut *hasher.borrow_mut()));
        });
        return io::Write::write_fmt(
            &mut io::stdout(),
            format_args!("\n{MARK} {}\n", hasher.borrow().finish()),
        )
        .unwrap();
    }
    let bits = |level: &SimdLevel| {
        let mut child = Command::new(env::current_exe().unwrap());
        child
            .arg("every_simd_level")
            .env("KEYFOLD_TEST_CHILD", "1")
            .env("KEYFOLD_SIMD", level.to_string());
        let output = String::from_utf8(child.output().unwrap().stdout).unwrap();
        output.lines().find(|line| line.starts_with(MARK)).expect(&output).to_owned()
    };
    let all: Vec<String> = SimdLevel::available().iter().map(bits).collect();
    assert!(all.iter().all(|bits| *bits == all[0]), "{all:?}");
}
