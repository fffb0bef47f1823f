use keyfold_backend::{Buffer, DType, Elementwise, Unary};

use super::*;
use crate::plan::tests::{comparable, programs::random_program};
use crate::{Instruction, Keep, Operand, Program, Runner, SimdLevel, threefry};

/// The outputs after `run`. Each output takes over an input's memory if it can.
fn outputs_of(
    plan: &Plan,
    branches: &Branches,
    inputs: &[Buffer],
    run: impl FnOnce(Pointers),
) -> Vec<Vec<u32>> {
    let copies = inputs.iter().map(|input| Buffer::from_bytes(input.dtype(), input.bytes()));
    let blanks = plan.outputs.iter().map(|extent| Buffer::zeros(extent.dtype, extent.len));
    let mut buffers: Vec<Buffer> = copies.chain(blanks).collect();
    let starts: Vec<_> = buffers.iter_mut().map(|it| it.bytes_mut().as_mut_ptr()).collect();
    let buffer_of = |port| match plan.holder_of(port) {
        Port::Input(index) => index,
        Port::Output(index) => inputs.len() + index,
    };
    let mut memory = Memory::new(&branches.homes, branches.arena_bytes);
    run(memory.with_ports(plan, |port| starts[buffer_of(port)]));
    (0..plan.outputs.len()).map(|at| comparable(&buffers[buffer_of(Port::Output(at))])).collect()
}

fn run_alone(plan: Plan, inputs: &[Buffer]) -> Vec<Vec<u32>> {
    let mut runner = Runner::new(plan.into());
    inputs.iter().for_each(|input| runner.push(input.clone()));
    runner.run().map(|output| comparable(&output)).collect()
}

#[test]
fn any_assignment_of_the_steps_gives_the_same_bits_whichever_core_is_ahead() {
    let level = SimdLevel::available()[0];
    for seed in 0..600 {
        let (plan, inputs) = random_program(seed, level);
        let expected = run_alone(random_program(seed, level).0, &inputs);
        let tasks = tasks(&plan);
        let cores = (0..tasks.len()).map(|at| threefry([seed, 1], at as u64)[0] as usize % 2);
        let branches = Branches::new(&plan, &tasks, &Schedule::with_cores(&tasks, cores.collect()));
        for ahead in [[0, 1], [1, 0]] {
            let found = outputs_of(&plan, &branches, &inputs, |pointers| {
                let mut left = branches.stretches.each_ref().map(|it| it.iter().peekable());
                let mut progress = [0; 2];
                while let Some((core, stretch)) = ahead.into_iter().find_map(|core| {
                    Some((core, left[core].next_if(|it| it.after <= progress[1 - core])?))
                }) {
                    // SAFETY: the memory is the branches' own, and one thread runs them.
                    unsafe { branches.run_stretch(&plan, stretch, pointers) };
                    progress[core] = stretch.steps.end;
                }
                assert!(left.iter_mut().all(|it| it.peek().is_none()), "seed {seed} is stuck");
            });
            assert!(found == expected, "seed {seed}, ahead {ahead:?}\n{plan}");
        }
    }
}

/// Two networks of three layers on one input.
fn twins() -> (Plan, Vec<Buffer>) {
    let mut program = Program::new(SimdLevel::available()[0]);
    let rows = program.input(DType::F32, &[64, 64]);
    let outputs = [0, 1].map(|_| {
        (0..3).fold(rows.clone(), |rows, _| {
            let weights = program.input(DType::F32, &[64, 64]);
            let operands =
                [Operand::View(program.matmul(&rows, &weights, None))].into_iter().collect();
            let tanh =
                Instruction { op: Elementwise::Unary(Unary::Tanh), operands, keep: Keep::Yes };
            program.map(&[64, 64], vec![tanh]).remove(0)
        })
    });
    let input = |seed| {
        let value = |at| (threefry([seed, 2], at)[0] % 64) as f32 / 128.0 - 0.25;
        let bytes: Vec<u8> = (0..64 * 64).flat_map(|at| value(at).to_ne_bytes()).collect();
        Buffer::from_bytes(DType::F32, &bytes)
    };
    (program.finish(&outputs), (0..7).map(input).collect())
}

#[test]
fn twin_networks_get_a_core_each_and_give_the_bits_of_one() {
    let (plan, inputs) = twins();
    let cores = Schedule::best(&tasks(&plan)).cores;
    let (first, second) = cores.split_at(cores.len() / 2);
    assert!(first.iter().all(|&core| core == first[0]), "{cores:?}");
    assert!(second.iter().all(|&core| core != first[0]), "{cores:?}");

    let expected = run_alone(twins().0, &inputs);
    let branches = plan.branches().unwrap();
    for _ in 0..20 {
        let found = outputs_of(&plan, branches, &inputs, |pointers| {
            // SAFETY: the memory is the branches' own.
            unsafe { assert!(branches.run(&plan, pointers, Duration::MAX)) };
        });
        assert!(found == expected);
    }
}
