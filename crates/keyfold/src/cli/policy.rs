//! `keyfold eval`, `match`, `render`, `record` and `export`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use keyfold_backend::is_standard_output;

use super::device::DeviceArgument;
use super::progress::Bar;
use super::resume::{find, with_runs};
use super::{Failure, print, tell};
use crate::export::{self, ExportOptions, Format, Greedy};
use crate::{PlayOptions, PolicyChoice, Registry, Run};

#[derive(clap::Args)]
struct Source {
    /// A run's folder
    run: PathBuf,
    /// Take the policy that scored highest during training, not the final one
    #[arg(long)]
    best: bool,
}

#[derive(clap::Args)]
struct Play {
    /// Draw actions from the policy's distribution, instead of acting greedily
    #[arg(long)]
    sampled: bool,
    /// Act greedily, although the run has eval.sampled or is in a match
    #[arg(long, conflicts_with = "sampled")]
    greedy: bool,
    /// Decides the episodes, whatever the run's seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Change env, env_options or wrappers, as in env_options.g=12, or eval.max_steps (except
    /// in `render`), or eval.num_envs (in `eval`); may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    #[command(flatten)]
    device: DeviceArgument,
}

#[derive(clap::Args)]
pub(super) struct EvalArguments {
    #[command(flatten)]
    source: Source,
    /// How many episodes to play
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    episodes: u32,
    #[command(flatten)]
    play: Play,
    /// Print each run's result as one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct MatchArguments {
    #[command(flatten)]
    source: Source,
    /// The folder of the run that plays all other seats
    opponent: PathBuf,
    /// How many games to play
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    episodes: u32,
    #[command(flatten)]
    play: Play,
    /// Print the result as one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct RenderArguments {
    #[command(flatten)]
    source: Source,
    /// Where to write it: a .gif, or with the Python package an .mp4 [default: RUN/episode.gif]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Stop after this many steps, if the episode has not ended
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(..=100_000))]
    steps: u32,
    #[command(flatten)]
    play: Play,
}

#[derive(clap::Args)]
pub(super) struct RecordArguments {
    #[command(flatten)]
    source: Source,
    /// How many episodes to play
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    episodes: u32,
    /// A new folder for the dataset
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The share of the episodes that have random actions instead
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    random: f64,
    #[command(flatten)]
    play: Play,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it must be from 0 to 1")
}

#[derive(clap::Args)]
pub(super) struct ExportArguments {
    #[command(flatten)]
    source: Source,
    /// The kind of file [default: by the ending .onnx, .mlir, .c or .safetensors]
    #[arg(long)]
    format: Option<Format>,
    /// Where to write it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The agent whose policy to write, if the run has several policies
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The rows of a StableHLO module [default: 1]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Keep the weights in fewer bits, and print the score before and after
    #[arg(long, value_parser = ["int8"])]
    quantize: Option<String>,
    /// How many episodes to score before and after quantising; 0 is none
    #[arg(long, value_name = "N", default_value_t = 100, requires = "quantize", value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    episodes: u32,
    /// Write an iteration of training as StableHLO, with its first state. RUN may then be a config
    #[arg(long, conflicts_with_all = ["best", "agent", "batch", "quantize"])]
    training: bool,
    /// Change a setting of that training, or the environment of the scores; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

/// The folder of the one run at or below `path`.
pub(super) fn only_run(path: &Path) -> Result<PathBuf, Failure> {
    match &find(path)?[..] {
        [only] => Ok(only.clone()),
        several => Err(Failure::bad_input(format!(
            "{} has {} runs; name one, such as {}",
            path.display(),
            several.len(),
            several[0].display()
        ))),
    }
}

impl Source {
    fn choice(&self) -> PolicyChoice {
        if self.best { PolicyChoice::Best } else { PolicyChoice::Latest }
    }
}

impl Play {
    fn options(&self, source: &Source) -> PlayOptions {
        PlayOptions {
            policy: source.choice(),
            is_sampled: (self.sampled || self.greedy).then_some(self.sampled),
            seed: self.seed,
            overrides: self.overrides.clone(),
            device: self.device.device.unwrap_or_default(),
        }
    }
}

pub(super) fn eval(registry: &Registry, arguments: &EvalArguments) -> Result<(), Failure> {
    let EvalArguments { source, episodes, play, json } = arguments;
    let score = |run: &Run| {
        let score =
            run.score(*episodes as usize, &play.options(source), &mut Bar::hidden().lane_of(run))?;
        if *json { print(serde_json::json!(score)) } else { print(score) }
    };
    with_runs(registry, &find(&source.run)?, |runs| runs.iter().try_for_each(score))
}

pub(super) fn play_match(registry: &Registry, arguments: &MatchArguments) -> Result<(), Failure> {
    let MatchArguments { source, opponent, episodes, play, json } = arguments;
    let run = Run::open(registry, only_run(&source.run)?)?;
    let opponent = Run::open(registry, only_run(opponent)?)?;
    let watcher = &mut Bar::hidden().lane_of(&run);
    let result = run.play_against(&opponent, *episodes as usize, &play.options(source), watcher)?;
    if *json { print(serde_json::json!(result)) } else { print(result) }
}

pub(super) fn render(registry: &Registry, arguments: &RenderArguments) -> Result<(), Failure> {
    let RenderArguments { source, out, steps, play } = arguments;
    let run = Run::open(registry, only_run(&source.run)?)?;
    let out = out.clone().unwrap_or_else(|| run.path().join("episode.gif"));
    run.render(&out, *steps as usize, &play.options(source), &mut Bar::hidden().lane_of(&run))?;
    print_beside(&out, out.display())
}

/// Prints `line`, unless the file `out` has gone to standard output. The line then goes to standard
/// error, where it cannot corrupt the data.
fn print_beside(out: &Path, line: impl Display) -> Result<(), Failure> {
    if is_standard_output(out) {
        tell(line);
        return Ok(());
    }
    print(line)
}

pub(super) fn record(registry: &Registry, arguments: &RecordArguments) -> Result<(), Failure> {
    let RecordArguments { source, episodes, out, random, play } = arguments;
    let run = Run::open(registry, only_run(&source.run)?)?;
    let episodes = (*episodes as usize, *random);
    match run.record(out, episodes, &play.options(source), &mut Bar::hidden().lane_of(&run)) {
        Err(crate::RunError::Stopped(_)) => {
            Err(Failure::Interrupted("interrupted; no dataset was written".into()))
        }
        recorded => print(recorded.map(|()| out.display())?),
    }
}

fn export_training(registry: &Registry, arguments: &ExportArguments) -> Result<(), Failure> {
    let ExportArguments { source: Source { run, .. }, format, out, overrides, .. } = arguments;
    if format.is_some_and(|format| format != Format::Stablehlo) {
        return Err(Failure::bad_input(
            "training is exported only as StableHLO; leave `--format` out",
        ));
    }
    if format.is_none() && Format::of(out).is_none() {
        return Err(Failure::bad_input(format!(
            "{}: training is exported as StableHLO; end the name in .mlir, or keep it and add \
             `--format stablehlo`",
            out.display()
        )));
    }
    let overrides: Vec<&str> = overrides.iter().map(String::as_str).collect();
    let config = match run.is_dir() {
        true => Run::open(registry, only_run(run)?)?.config().with(&overrides),
        false => registry.load(run, &overrides).and_then(|config| config.for_new_run()),
    };
    let files = export::write_training(&config.map_err(Failure::bad_input)?, out)?;
    files.iter().try_for_each(|file| print(file.display()))
}

pub(super) fn export(registry: &Registry, arguments: &ExportArguments) -> Result<(), Failure> {
    let ExportArguments { source, format, out, batch, quantize, episodes, training, .. } =
        arguments;
    if *training {
        return export_training(registry, arguments);
    }
    if quantize.is_none() && !arguments.overrides.is_empty() {
        return Err(Failure::bad_input(
            "`--set` has no effect without `--training` or `--quantize`",
        ));
    }
    let run = Run::open(registry, only_run(&source.run)?)?;
    let policy = run.policy_of(source.choice(), arguments.agent.as_deref())?;
    run.caveat().inspect(|caveat| tell(format!("note: {}: {caveat}", run.path().display())));
    let options = ExportOptions { format: *format, batch: *batch, is_int8: quantize.is_some() };
    for file in export::write(&policy, out, options)? {
        print_beside(out, file.display())?;
    }
    if !options.is_int8 || *episodes == 0 {
        return Ok(());
    }
    let same = PlayOptions {
        policy: source.choice(),
        is_sampled: Some(false),
        seed: 0,
        overrides: arguments.overrides.clone(),
        device: Default::default(),
    };
    for (name, greedy) in [("f32", Greedy::from(&policy)), ("int8", Greedy::in_int8(&policy))] {
        let watcher = &mut Bar::hidden().lane_of(&run);
        let score = run.score_with(Some(greedy), *episodes as usize, &same, watcher);
        match score.map_err(Failure::from) {
            Ok(score) => print_beside(out, score.named(name))?,
            // The export is complete, and needed no environment. Only the scores need one.
            Err(Failure::BadInput(reason)) => {
                tell(format!("note: the export is written, but cannot be scored here: {reason}"));
                break;
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(())
}
