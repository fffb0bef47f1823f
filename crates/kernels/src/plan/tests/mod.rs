//! Compares machine code with the portable kernels. `KEYFOLD_PROGRAMS=START..END` picks other
//! seeds.

mod guarded;
pub(super) mod programs;

use keyfold_backend::{Buffer, DType};

use self::programs::random_program;
use crate::simd::Isa;
use crate::{Runner, SimdLevel};

const USUAL_SEEDS: &str = "0..1500";

/// The bits of `values`, with all NaNs made equal, since the NaN that an operation gives is not
/// defined.
pub(super) fn comparable(values: &Buffer) -> Vec<u32> {
    match values.dtype() {
        DType::F32 => values
            .as_slice::<f32>()
            .iter()
            .map(|x| if x.is_nan() { !0 } else { x.to_bits() })
            .collect(),
        _ => values.bytes().iter().map(|&byte| byte.into()).collect(),
    }
}

/// The vector levels of this processor. A lack of them fails the test, which would check nothing.
fn vector_levels() -> Vec<SimdLevel> {
    let levels: Vec<_> = SimdLevel::available().into_iter().filter(|it| it.has_emitter()).collect();
    assert!(!levels.is_empty(), "testing machine code needs a processor with AVX2");
    let has_avx512 = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
    assert_eq!(levels.len(), 1 + usize::from(has_avx512), "a level is missing from {levels:?}");
    levels
}

#[test]
fn machine_code_gives_the_portable_kernels_bits() {
    let seeds = std::env::var("KEYFOLD_PROGRAMS").unwrap_or(USUAL_SEEDS.into());
    let (start, end) = seeds.split_once("..").unwrap();
    let vector_levels = vector_levels();
    let mut steps = 0;
    let mut emitted = 0;
    let mut fused = 0;
    for seed in start.parse::<u32>().unwrap()..end.parse().unwrap() {
        let portable = |level| {
            let (plan, inputs) = random_program(seed, level);
            let mut runner = Runner::new(plan.into());
            inputs.into_iter().for_each(|input| runner.push(input));
            runner.run().map(|output| comparable(&output)).collect::<Vec<_>>()
        };
        let expected = portable(SimdLevel(Isa::Scalar));
        for &level in &vector_levels {
            let (plan, inputs) = random_program(seed, level);
            let (outputs, count) =
                guarded::run(&plan, &inputs, seed % 4 > 0, [1, 1, 1, 2, 3][seed as usize % 5]);
            for (at, (found, expected)) in outputs.iter().map(comparable).zip(&expected).enumerate()
            {
                let differs =
                    found.iter().zip(expected).enumerate().find(|(_, pair)| pair.0 != pair.1);
                assert!(
                    differs.is_none(),
                    "seed {seed}, {level}, output {at}: {differs:x?}\n{plan}"
                );
            }
            // The fused portable kernels are what runs where executable memory is refused.
            assert!(portable(level) == expected, "seed {seed}, {level}, fused kernels\n{plan}");
            // Rounding to integers is the same kernel with and without machine code.
            steps += plan.steps.iter().filter(|step| !step.label.starts_with("round ")).count();
            emitted += count;
            fused += plan.steps.iter().filter(|step| step.kernels.len() > 1).count();
        }
    }
    println!(
        "{vector_levels:?}: {emitted} of {steps} steps were machine code, and {fused} were fused"
    );
    assert!(emitted > 0, "no machine code was compared");
    // These shares vary by chance over a few programs, so they are checked for the usual seeds.
    assert!(seeds != USUAL_SEEDS || (10 * emitted >= 8 * steps && 30 * fused >= steps));
}

#[test]
fn no_memory_is_writable_and_executable() {
    let level = vector_levels()[0];
    let plans: Vec<_> = (0..10).map(|seed| random_program(seed, level).0).collect();
    assert!(plans.iter().filter_map(|plan| plan.code(false)).count() > 0, "no code was made");
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains(" rwx"));
}
