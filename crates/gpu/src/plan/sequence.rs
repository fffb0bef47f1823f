//! Makes one task of consecutive waves of small tasks in a loop.
//!
//! Only the threads of one cube can wait for each other. So each cube of a sequence takes an equal
//! share of every task, and must read nothing that another cube writes. That holds if there is only
//! one cube, and it holds when each cube has some rows of a `vmap`.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::merge::LONGEST;
use crate::Program;
use crate::code::{self, Area, CUBE_THREADS, Kernel, Kind, Term, Value};
use crate::program::{Control, Recorded, Step};
use crate::ranges::{Range, Setting, ranges};
use crate::task::Task;

/// A sequence has at most this many cubes, which a large GPU runs all at once.
const MOST_CUBES: usize = 1 << 9;
/// A cube takes its share of a wave in passes of all its threads. With more passes than this, the
/// wave is faster in a launch of its own.
const MOST_PASSES: usize = 5;
/// This many neighbouring threads take their steps together, so tasks do not share them.
const WARP: usize = 32;

type Wave = Vec<Task>;

/// `steps` with sequences in their loops. Other steps run once in a call, which does not repay the
/// compilation of a kernel that nothing else shares.
pub(super) fn join(program: &Program, steps: Vec<Recorded>, loops: &[usize]) -> Vec<Recorded> {
    let mut joined = Vec::new();
    let mut waves = Vec::new();
    for step in steps {
        let other = match step {
            Step::Kernels(wave) if loops.iter().any(|&iterations| iterations > 1) => {
                waves.push(wave);
                continue;
            }
            Step::Block(Control::Times(iterations), body) => {
                let body = join(program, body, &[loops, &[iterations]].concat());
                Step::Block(Control::Times(iterations), body)
            }
            Step::Block(control, body) => Step::Block(control, join(program, body, loops)),
            other => other,
        };
        joined.extend(join_waves(program, std::mem::take(&mut waves), loops));
        joined.push(other);
    }
    joined.extend(join_waves(program, waves, loops));
    joined
}

fn join_waves(program: &Program, mut waves: Vec<Wave>, loops: &[usize]) -> Vec<Recorded> {
    let mut steps = Vec::new();
    while !waves.is_empty() {
        steps.push(Step::Kernels(match longest_sequence(program, &waves, loops) {
            (len @ 2.., cubes) => vec![sequence(waves.drain(..len).collect(), cubes)],
            _ => waves.remove(0),
        }));
    }
    steps
}

/// How many of the first `waves` can form a sequence, and on how many cubes.
fn longest_sequence(program: &Program, waves: &[Wave], loops: &[usize]) -> (usize, usize) {
    let quick_waves = |cubes| {
        let mut steps = 0;
        let fits = |wave: &&Wave| {
            steps += wave.iter().map(|task| task.code.steps.len()).sum::<usize>();
            let threads: usize = wave.iter().map(|task| threads_spent(task, cubes)).sum();
            steps <= LONGEST && threads <= MOST_PASSES * CUBE_THREADS
        };
        waves.iter().take_while(fits).count()
    };
    // The cubes can have equal parts of a result only if they divide its task evenly.
    let divides = |cubes: &usize| waves[0].iter().any(|task| size(task).is_multiple_of(*cubes));
    let candidates = (1..=MOST_CUBES).filter(divides).map(|cubes| (quick_waves(cubes), cubes));
    let mut candidates = Vec::from_iter(candidates);
    candidates.sort_by_key(|&candidate| Reverse(candidate));
    let mut best = (1, 1);
    for (most, cubes) in candidates {
        if most > best.0 {
            best = best.max((separable_waves(program, &waves[..most], cubes, loops), cubes));
        }
    }
    best
}

/// The threads of `task` if they are independent, and otherwise its cubes.
fn size(task: &Task) -> usize {
    task.threads.unwrap_or(task.cubes)
}

/// How much of its [`size`] each of `cubes` takes. Every task ignores spare threads and cubes.
fn share(task: &Task, cubes: usize) -> usize {
    size(task).div_ceil(cubes)
}

/// The threads that each of `cubes` spends on its share of `task`.
fn threads_spent(task: &Task, cubes: usize) -> usize {
    match task.threads {
        Some(_) => share(task, cubes).next_multiple_of(WARP),
        None => share(task, cubes) * CUBE_THREADS,
    }
}

/// How the waves so far use a slot.
#[derive(Default)]
struct Usage {
    first_wave: usize,
    is_written: bool,
    /// Whether any cube leaves its own part of the slot.
    is_crossed: bool,
}

/// How many of the first `waves` can run on `cubes` that never wait for each other.
fn separable_waves(program: &Program, waves: &[Wave], cubes: usize, loops: &[usize]) -> usize {
    let mut usages = HashMap::<usize, Usage>::new();
    for (index, wave) in waves.iter().enumerate() {
        for task in wave {
            for (access, is_crossed) in
                task.accesses.iter().zip(crossed(program, task, cubes, loops))
            {
                let new = Usage { first_wave: index, ..Usage::default() };
                let usage = usages.entry(program.resolve(access.slot)).or_insert(new);
                usage.is_written |= access.is_written;
                usage.is_crossed |= is_crossed;
                if usage.first_wave < index && usage.is_written && usage.is_crossed {
                    return index;
                }
            }
        }
    }
    waves.len()
}

/// For each access of `task`, whether one of `cubes` may leave its own equal part of the slot.
fn crossed(program: &Program, task: &Task, cubes: usize, loops: &[usize]) -> Vec<bool> {
    if cubes == 1 {
        return vec![false; task.accesses.len()];
    }
    let words = Vec::from_iter(task.accesses.iter().map(|it| program.slot(it.slot).words));
    let mut crossed = Vec::from_iter(words.iter().map(|words| !words.is_multiple_of(cubes)));
    let share = share(task, cubes);
    for cube in 0..cubes {
        let setting = match task.threads {
            Some(_) => Setting { cubes: Range::only(0), units: Range::part(cube, share), loops },
            None => Setting { cubes: Range::part(cube, share), units: Range::UNITS, loops },
        };
        for (step, indices) in task.code.steps.iter().zip(ranges(task, setting)) {
            if let code::Step::Load(Area::Buffer(at), _) | code::Step::Store(Area::Buffer(at), ..) =
                step.0
            {
                crossed[at] =
                    crossed[at] || !Range::part(cube, words[at] / cubes).contains(indices);
            }
        }
    }
    crossed
}

/// The task that runs `waves` on `cubes`, with barriers between them.
fn sequence(waves: Vec<Wave>, cubes: usize) -> Task {
    let task = Task::new(cubes, |kernel| {
        for (index, wave) in waves.iter().enumerate() {
            if index > 0 {
                kernel.push(code::Step::BufferBarrier, Kind::Word);
            }
            // Each task starts on the thread after the last task's, so small tasks run side by side.
            let mut first_unit = 0;
            for task in wave {
                let share = share(task, cubes);
                match task.threads {
                    Some(_) => run_threads(kernel, task, share, first_unit),
                    None => run_cubes(kernel, task, share),
                }
                first_unit = (first_unit + threads_spent(task, cubes)) % CUBE_THREADS;
            }
        }
    });
    Task { waves, ..task }
}

/// Adds the code that runs a cube's `share` of the threads of `task`, from `first_unit` on.
fn run_threads(kernel: &Kernel, task: &Task, share: usize, first_unit: usize) {
    let [cube, unit] = kernel.cube_and_unit();
    let unit = (unit + (CUBE_THREADS - first_unit) as u32) % CUBE_THREADS as u32;
    kernel.repeat(kernel.count(share.div_ceil(CUBE_THREADS)), |pass| {
        let within = pass * CUBE_THREADS as u32 + unit;
        kernel.when(within.less(kernel.count(share)), || {
            inline_at(task, 0.of(kernel), cube * kernel.count(share) + within);
        });
    });
}

/// Adds the code that runs a cube's `share` of the cubes of `task`.
fn run_cubes(kernel: &Kernel, task: &Task, share: usize) {
    let [cube, unit] = kernel.cube_and_unit();
    kernel.repeat(kernel.count(share), |pass| {
        inline_at(task, cube * kernel.count(share) + pass, unit);
        // The next pass or task reuses the shared memory.
        if task.code.shared > 0 {
            kernel.barrier();
        }
    });
}

fn inline_at<'k>(task: &Task, cube: Value<'k>, unit: Value<'k>) {
    cube.kernel.inline(task, |step| match step {
        code::Step::Cube => Some(cube),
        code::Step::Unit => Some(unit),
        _ => None,
    });
}
