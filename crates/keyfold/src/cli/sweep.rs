//! `keyfold sweep`.

use std::ops::ControlFlow;
use std::path::PathBuf;

use keyfold_array::Key;
use serde_json::json;

use super::pool::{PoolArguments, Shard, verdict};
use super::train::claim_next_folder;
use super::{Failure, interrupt, print, tell};
use crate::report::{figure, table};
use crate::stats::Scores;
use crate::sweep::{Standing, Sweep};
use crate::{Progress, Registry, Run, RunError, Watcher};

const ROWS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A YAML file with `base` and `space`
    file: PathBuf,
    /// The sweep's folder [default: the runs/<file>-<n> that has this sweep, or the next free one]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Train only every Nth trial, from the Ith on, beside other processes with the same --out
    #[arg(long, value_name = "I/N", value_parser = Shard::parse, requires = "out")]
    shard: Option<Shard>,
    #[command(flatten)]
    pool: PoolArguments,
}

pub(super) fn run(
    registry: &Registry,
    Arguments { file, out, shard, pool }: &Arguments,
) -> Result<(), Failure> {
    let mut sweep = Sweep::load(registry, file).map_err(Failure::bad_input)?;
    let out = out.clone().map_or_else(|| claim_next_folder(file, |folder| sweep.is_in(folder)), Ok);
    out.and_then(|out| sweep.settle(out)).map_err(Failure::bad_input)?;
    advance(&sweep, pool, shard.unwrap_or(Shard::WHOLE))
}

/// Stops a run once it has taken some steps.
struct Until<'a>(u64, &'a mut dyn Watcher);

impl Watcher for Until<'_> {
    fn progress(&mut self, progress: Progress) -> ControlFlow<()> {
        self.1.progress(progress)?;
        if progress.steps >= self.0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn note(&mut self, text: &str) {
        self.1.note(text);
    }
}

/// Trains `runs` up to `rung`, but for those that another process has.
fn climb(sweep: &Sweep, pool: &PoolArguments, runs: &mut [Run], rung: u32) -> Result<(), Failure> {
    verdict(pool.each(runs, |run, threads, watcher, _| {
        if sweep.has_reached(run, rung)? {
            return Ok(());
        }
        match run.train(threads, &mut Until(sweep.target(run.config(), rung), watcher)) {
            Ok(_) | Err(RunError::Locked(_)) => Ok(()),
            Err(RunError::Stopped(_)) if !interrupt::has_come() => Ok(()),
            Err(error) => Sweep::absorb(run, error),
        }
    }))
}

fn leave_to_others() -> Result<(), Failure> {
    tell("this share is done; the process that finishes last goes on with the sweep");
    Ok(())
}

/// Takes a sweep as far as this process can. The shard divides only the first rung.
pub(super) fn advance(sweep: &Sweep, pool: &PoolArguments, shard: Shard) -> Result<(), Failure> {
    let (halving, mut ranking) = (sweep.plan.halving, Vec::new());
    let mut trials: Vec<usize> = (0..sweep.plan.trials.len()).collect();
    for rung in 0..halving.rungs {
        if sweep.standings(rung)?.is_none() {
            tell(format!(
                "{}: rung {} of {}, with {} trials",
                sweep.folder.display(),
                rung + 1,
                halving.rungs,
                trials.len()
            ));
            let own = trials.iter().filter(|&&trial| rung > 0 || shard.has(trial));
            let mut runs =
                own.map(|&trial| sweep.trial_runs(trial)).collect::<Result<Vec<_>, _>>()?.concat();
            climb(sweep, pool, &mut runs, rung)?;
        }
        let Some(standings) = sweep.judge(rung, &trials)? else { return leave_to_others() };
        let kept = standings.len().div_ceil(halving.factor as usize);
        trials = standings[..kept].iter().map(|standing| standing.trial).collect();
        let out_earlier = ranking.split_off(standings.len().min(ranking.len()));
        ranking =
            standings.into_iter().map(|standing| (standing, rung)).chain(out_earlier).collect();
    }

    let (mut fresh, last) = (sweep.fresh_runs(trials[0])?, halving.rungs - 1);
    climb(sweep, pool, &mut fresh, last)?;
    for run in &fresh {
        if !sweep.has_reached(run, last)? {
            return leave_to_others();
        }
    }
    conclude(sweep, &ranking, &fresh, pool.json)
}

/// `ranking` has each trial's standing at its last rung, the best first.
fn conclude(
    sweep: &Sweep,
    ranking: &[(Standing, u32)],
    fresh: &[Run],
    as_json: bool,
) -> Result<(), Failure> {
    let (plan, winner) = (&sweep.plan, ranking[0].0.trial);
    let config = sweep.write_winner(winner)?.display().to_string();
    let scores: Vec<f64> = sweep
        .scores(fresh, plan.halving.rungs - 1)?
        .iter()
        .flatten()
        .map(|score| score[0])
        .collect();
    let diverged = fresh.len() - scores.len();
    let check = (!scores.is_empty())
        .then(|| Scores::new([scores]).estimate(Key::new(0), 10_000, Scores::iqm));
    if as_json {
        let trial = |&(Standing { trial, score }, rung): &(Standing, u32)| json!({ "trial": trial, "settings": plan.trials[trial], "rungs": rung + 1, "score": score.map(|score| score[0]) });
        let trials: Vec<_> = ranking.iter().map(trial).collect();
        return print(
            json!({ "winner": winner, "config": config, "fresh": check, "fresh_diverged": diverged, "trials": trials }),
        );
    }
    let row = |&(Standing { trial, score }, rung): &(Standing, u32)| {
        let score = score.map_or("none".into(), |score| figure(score[0]));
        vec![trial.to_string(), (rung + 1).to_string(), score, plan.trials[trial].join(", ")]
    };
    let headings = ["Trial", "Rungs", "IQM", "Settings"].map(String::from).to_vec();
    let rows: Vec<_> =
        [headings].into_iter().chain(ranking.iter().take(ROWS_SHOWN).map(row)).collect();
    let verdict = check.map_or("no score".into(), |iqm| {
        format!("IQM {} [{}, {}]", figure(iqm.value), figure(iqm.low), figure(iqm.high))
    });
    let losses =
        if diverged > 0 { format!(", without {diverged} that diverged") } else { String::new() };
    print(format!(
        "By {}\n\n{}\n\nTrial {winner} wins. On {} fresh seeds it has {verdict}{losses}.\nIts config is {config}",
        plan.objective.describe(),
        table(&rows),
        fresh.len()
    ))
}
