//! `keyfold profile`.

use std::path::PathBuf;
use std::time::Instant;

use keyfold_array::{launches, profile, transfers, with_default_device};
use keyfold_rl::{Phases, TrainError, Trainer, TrainerStack};

use super::device::DeviceArgument;
use super::pool::parse_stack;
use super::{Failure, print};
use crate::Registry;
use crate::report::table;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A YAML file, or the name of a preset such as ppo_cartpole
    config: PathBuf,
    /// Change a setting, such as ppo.clip=0.1; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Time this much training for each table, unless the run ends sooner
    #[arg(long, value_name = "N", default_value_t = 3)]
    seconds: u64,
    /// Train this many seeds as one vmap, and count as for a GPU
    #[arg(long, value_name = "N", value_parser = parse_stack)]
    stack: Option<usize>,
    #[command(flatten)]
    device: DeviceArgument,
}

pub(super) fn run(registry: &Registry, arguments: &Arguments) -> Result<(), Failure> {
    let overrides: Vec<&str> = arguments.overrides.iter().map(String::as_str).collect();
    let config = registry.load(&arguments.config, &overrides).map_err(Failure::bad_input)?;
    let device = arguments.device.device.unwrap_or_default();
    if arguments.stack.is_some() {
        config.check_compiled("--stack").map_err(Failure::bad_input)?;
    }
    let trainer = |offset: usize| {
        let config = config.with_seed(config.settings.seed.wrapping_add(offset as u64));
        with_default_device(device, || config.trainer(1))
    };
    let description = match (device.is_cpu(), arguments.stack) {
        (true, None) => cpu_times(|| trainer(0), arguments.seconds),
        (_, seeds) => counts(trainer, seeds.unwrap_or(1), arguments.seconds),
    };
    print(description.map_err(Failure::run)?)
}

/// Timing each kernel would inflate the phases that have small kernels, so each table has a run of
/// its own.
fn cpu_times(
    trainer: impl Fn() -> Result<Trainer, TrainError>,
    seconds: u64,
) -> Result<String, TrainError> {
    let train = |mut trainer: Trainer| {
        let start = Instant::now();
        while !trainer.is_finished() && start.elapsed().as_secs() < seconds {
            trainer.step()?;
        }
        Ok::<_, TrainError>(trainer.steps())
    };
    let first = trainer()?;
    let phases = if first.is_compiled() {
        "An iteration is one compiled function, its environments included.".into()
    } else {
        let (steps, phases) = Phases::time(|| train(first));
        format!("{phases}, for {} steps", steps?)
    };
    let second = trainer()?;
    let (steps, kernels) = profile(|| train(second));
    Ok(format!("{phases}\n\n{kernels}, for {} steps", steps?))
}

/// A table with a row for the first iteration and for each iteration that builds kernels. The other
/// iterations are averaged.
fn counts(
    trainer: impl Fn(usize) -> Result<Trainer, TrainError>,
    seeds: usize,
    seconds: u64,
) -> Result<String, TrainError> {
    let mut stack = TrainerStack::new((0..seeds).map(trainer).collect::<Result<_, _>>()?);
    let mut each = Vec::<Span>::new();
    let mut timed = 0.0;
    while !stack.is_finished() && (each.is_empty() || timed < seconds as f64) {
        let start = Instant::now();
        let before = so_far(&stack);
        let (mut errors, phases) = Phases::time(|| stack.step());
        if let Some((_, error)) = errors.pop() {
            return Err(error);
        }
        let after = so_far(&stack);
        let counts = std::array::from_fn(|at| after[at] - before[at]);
        let span = Span {
            seconds: start.elapsed().as_secs_f64(),
            seconds_in_calls: (phases.acting + phases.learning).as_secs_f64(),
            counts,
        };
        let builds_kernels = each.is_empty() || counts[0] > 0;
        timed += if builds_kernels { 0.0 } else { span.seconds };
        each.push(span);
    }

    let row = |alike: &[Span]| {
        let seconds: f64 = alike.iter().map(|span| span.seconds).sum();
        let [counts @ .., steps] =
            [0, 1, 2, 3, 4].map(|at| alike.iter().map(|span| span.counts[at] as f64).sum::<f64>());
        let in_calls: f64 = alike.iter().map(|span| span.seconds_in_calls).sum();
        let means = [1e3 * seconds, 1e3 * in_calls]
            .into_iter()
            .chain(counts)
            .map(|total| format!("{:.1}", total / alike.len() as f64));
        [alike.len().to_string()]
            .into_iter()
            .chain(means)
            .chain([format!("{:.0}", steps / seconds)])
            .collect()
    };
    let headings = [
        "Iterations",
        "ms each",
        "ms in calls",
        "Kernels built",
        "Launches",
        "Uploads",
        "Downloads",
        "Steps/s",
    ];
    let (first, rest) = each.split_at(1);
    let rows =
        [first].into_iter().chain(rest.chunk_by(|a, b| a.counts[0] + b.counts[0] == 0)).map(row);
    let rows = Vec::from_iter([headings.map(String::from).to_vec()].into_iter().chain(rows));
    Ok(format!(
        "{}\nfor {} steps",
        table(&rows),
        each.iter().map(|span| span.counts[4]).sum::<u64>()
    ))
}

/// The kernels built, the launches, the uploads, the downloads and the steps.
type Counts = [u64; 5];

fn so_far(stack: &TrainerStack) -> Counts {
    let launches = launches();
    let transfers = transfers();
    [
        launches.kernels_built,
        launches.count,
        transfers.uploads,
        transfers.downloads,
        stack.trainers().iter().map(Trainer::steps).sum(),
    ]
}

/// One iteration of all seeds together.
struct Span {
    seconds: f64,
    /// The part of `seconds` that went to acting and learning. The rest is the host's own work.
    seconds_in_calls: f64,
    counts: Counts,
}
