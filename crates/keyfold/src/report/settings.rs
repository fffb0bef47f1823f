//! A sweep's figure, which shows each setting against the trials' scores.

use std::collections::BTreeSet;

use keyfold_rl::Fault;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::drawing::{Area, Axis, COLORS, FONT, LINE_HEIGHT, axes, svg, tick, wrapped};
use super::groups::printable;
use super::plots::{PANEL_HEIGHT, panels_across};
use super::{Figure, span};
use crate::sweep::FirstRung;

/// Positive values that differ by this factor get a logarithmic axis.
const LOGARITHMIC_RATIO: f64 = 20.0;

/// The key and the value of an override.
pub(super) fn key_and_value(text: &str) -> (&str, &str) {
    text.split_once('=').unwrap_or((text, ""))
}

/// A small plot for each setting, with a dot for each trial. A trial without a score is a cross.
pub(super) fn plot(sweep: &FirstRung, figure: &Figure) -> Result<String, Fault> {
    let keys = Vec::from_iter(sweep.trials[0].0.iter().map(|text| key_and_value(text).0));
    let width = figure.pixels().0;
    let across = panels_across(width).min(keys.len().max(1));
    let down = keys.len().div_ceil(across).max(1);
    let size = (width, (PANEL_HEIGHT + LINE_HEIGHT) * down as u32);
    let drawn = svg(size, |area| {
        for (at, (area, key)) in area.split_evenly((down, across)).iter().zip(keys).enumerate() {
            let value = |overrides: &[String]| {
                printable(overrides.get(at).map_or("", |text| key_and_value(text).1))
                    .replace('"', "")
            };
            let trials = sweep.trials.iter().map(|(overrides, score)| (value(overrides), *score));
            panel(area, &printable(key), &Vec::from_iter(trials))?;
        }
        Ok(String::new())
    });
    Ok(figure.in_inches(drawn?, size))
}

fn panel(area: &Area, key: &str, trials: &[(String, Option<f64>)]) -> Result<(), Fault> {
    let number = |trial: &(String, _)| trial.0.parse().ok().filter(|it: &f64| it.is_finite());
    let numbers: Option<Vec<f64>> = trials.iter().map(number).collect();
    let choices = Vec::from_iter(BTreeSet::from_iter(trials.iter().map(|trial| &trial.0)));
    let is_logarithmic = numbers.as_ref().is_some_and(|numbers| {
        let least = numbers.iter().copied().fold(f64::MAX, f64::min);
        least > 0.0 && numbers.iter().any(|number| number / least >= LOGARITHMIC_RATIO)
    });
    let places: Vec<f64> = match &numbers {
        Some(numbers) if is_logarithmic => numbers.iter().map(|number| number.log10()).collect(),
        Some(numbers) => numbers.clone(),
        None => trials
            .iter()
            .map(|it| choices.partition_point(|&choice| *choice < it.0) as f64)
            .collect(),
    };
    let x_tick = |place: &f64| match numbers {
        None => String::new(),
        Some(_) if is_logarithmic => format!("{:.1e}", 10f64.powf(*place)).replace(".0e", "e"),
        Some(_) => tick(place),
    };
    let range = match numbers {
        Some(_) => span(places.iter().copied()),
        None => -0.5..choices.len() as f64 - 0.5,
    };
    let y = Axis { range: span(trials.iter().filter_map(|trial| trial.1)), label: "Score" };
    // A line below the plot stays free, since a choice's name may take two.
    let plot = area.margin(0, LINE_HEIGHT, 0, 0);
    let mut chart = axes(&plot, [&Axis { range, label: "" }, &y], None, &x_tick)?;
    let scored = || places.iter().zip(trials).map(|(&place, trial)| (place, trial.1));
    let dot = |(place, score): (f64, Option<f64>)| {
        Some(Circle::new((place, score?), 4, COLORS[0].mix(0.7).filled()))
    };
    chart.draw_series(scored().filter_map(dot))?;
    let lost = scored().filter(|trial| trial.1.is_none());
    chart.draw_series(
        lost.map(|(place, _)| Cross::new((place, y.range.start), 4, COLORS[1].stroke_width(2))),
    )?;

    let centred = TextStyle::from(FONT).pos(Pos::new(HPos::Center, VPos::Top));
    let (across, down) = chart.plotting_area().get_pixel_range();
    let origin = area.get_base_pixel();
    let write = |text: &str, x: i32, row: i32| {
        area.draw_text(
            text,
            &centred,
            (x - origin.0, down.end - origin.1 + 8 + row * (LINE_HEIGHT as i32 - 3)),
        )
    };
    for (at, choice) in choices.iter().enumerate().filter(|_| numbers.is_none()) {
        let x = chart.backend_coord(&(at as f64, y.range.start)).0;
        let lines = wrapped(choice, (across.end - across.start) as u32 / choices.len() as u32);
        (0..2).zip(&lines).try_for_each(|(row, line)| write(line, x, row))?;
    }
    Ok(write(key, (across.start + across.end) / 2, 2)?)
}
