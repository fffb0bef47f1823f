//! Compares machine code with the portable kernels. `KEYFOLD_PROGRAMS=START..END` picks other
//! seeds.

mod guarded;
pub(super) mod programs;

use keyfold_backend::{Buffer, DType};

use self::programs::random_program;
use crate::{Runner, SimdLevel};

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

#[test]
fn machine_code_gives_the_portable_kernels_bits() {
    let seeds = std::env::var("KEYFOLD_PROGRAMS").unwrap_or("0..1500".into());
    let (start, end) = seeds.split_once("..").unwrap();
    let levels = SimdLevel::available();
    let (&scalar, vector_levels) = levels.split_last().unwrap();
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
        let expected = portable(scalar);
        for &level in vector_levels {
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
            steps += plan.steps.len();
            emitted += count;
            fused += plan.steps.iter().filter(|step| step.kernels.len() > 1).count();
        }
    }
    println!(
        "{vector_levels:?}: {emitted} of {steps} steps were machine code, and {fused} were fused"
    );
    assert!(10 * emitted >= 8 * steps && 30 * fused >= steps);
}

#[test]
#[cfg(target_os = "linux")]
fn no_memory_is_writable_and_executable() {
    let plans =
        (0..10).map(|seed| random_program(seed, SimdLevel::available()[0]).0).collect::<Vec<_>>();
    plans.iter().for_each(|plan| _ = plan.code(false));
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains(" rwx"));
}
