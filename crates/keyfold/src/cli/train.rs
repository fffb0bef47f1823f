//! `keyfold train`.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use keyfold_array::without_jit;

use super::Failure;
use super::policy::only_run;
use super::pool::{PoolArguments, Shard};
use crate::{Registry, Run, RunOptions, Work};

const MOST_SEEDS: u64 = 100_000;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A YAML file, or the name of a preset such as ppo_cartpole
    config: PathBuf,
    /// Train this seed instead of the config's
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Train several seeds in parallel, such as 0..16 (the end is excluded)
    #[arg(long, value_name = "A..B", value_parser = parse_seeds)]
    seeds: Option<RangeInclusive<u64>>,
    /// Change a setting, such as ppo.clip=0.1; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Put each run in DIR/seed-N [default: the next free runs/<config>-<n>]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Train only every Nth of the seeds, from the Ith on, beside other processes with the same
    /// --out
    #[arg(long, value_name = "I/N", value_parser = Shard::parse, requires = "out")]
    shard: Option<Shard>,
    /// Start with the networks and normalisers of this run or policy, which may be of another algorithm
    #[arg(long, value_name = "RUN|FILE")]
    init_from: Option<PathBuf>,
    /// Any text to tell these runs by
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Run each operation on its own instead of compiling: much slower, for debugging
    #[arg(long)]
    no_jit: bool,
    #[command(flatten)]
    pool: PoolArguments,
}

fn parse_seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let ends = text
        .split_once("..")
        .and_then(|(start, end)| Some((start.parse().ok()?, end.parse().ok()?)));
    match ends {
        Some((start, end)) if start >= end => {
            Err(format!("the end is excluded, so it must be above {start}"))
        }
        Some((start, end)) if end - start > MOST_SEEDS => {
            Err(format!("{MOST_SEEDS} seeds are the most"))
        }
        Some((start, end)) => Ok(start..=end - 1),
        None => Err("write the first seed and the one after the last, such as 0..16".into()),
    }
}

pub(super) fn run(registry: &Registry, arguments: &Arguments) -> Result<(), Failure> {
    let overrides: Vec<&str> = arguments.overrides.iter().map(String::as_str).collect();
    let config =
        registry.load(&arguments.config, &overrides).and_then(|config| config.for_new_run());
    let config = config.map_err(Failure::bad_input)?;
    if arguments.pool.stack.is_some_and(|size| size > 1) {
        config.check_compiled("--stack").map_err(Failure::bad_input)?;
    }
    let only = arguments.seed.unwrap_or(config.settings.seed);
    let all = arguments.seeds.clone().unwrap_or(only..=only);
    let shard = arguments.shard.unwrap_or(Shard::ALL);
    let seeds: Vec<u64> =
        all.enumerate().filter_map(|(at, seed)| shard.has(at).then_some(seed)).collect();
    let source = |path: &PathBuf| if path.is_file() { Ok(path.clone()) } else { only_run(path) };
    let init_from = arguments.init_from.as_ref().map(source).transpose()?;
    let options = RunOptions { label: arguments.label.clone(), init_from, ..RunOptions::default() };

    let out = arguments
        .out
        .clone()
        .map_or_else(|| Run::next_folder(&arguments.config), Ok)
        .map_err(Failure::bad_input)?;
    // All folders are made first, so that `resume` finds the runs that a kill kept from starting.
    let create = || Run::create_seeds(&config, &out, &seeds, &options);
    let runs = if arguments.no_jit { without_jit(create) } else { create() };
    let mut runs = runs.map_err(Failure::bad_input).inspect_err(|_| {
        arguments.out.is_none().then(|| fs::remove_dir(&out));
    })?;
    let trained = arguments.pool.work_on(&mut runs, |_| Work::Train);
    if runs.len() > 1 && !arguments.pool.json && !super::interrupt::has_come() {
        super::report::print_overview(&runs)?;
    }
    trained
}
