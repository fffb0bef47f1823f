//! The figures that compare a report's groups, as SVG.

use keyfold_rl::Fault;
use plotters::prelude::*;

use super::drawing::{
    Area, Axis, COLORS, FONT, GRID, LINE_HEIGHT, Legend, Shapes, axes, svg, tick, wrapped,
};
use super::groups::printable;
use super::{DIAGNOSTICS, Figure, Point, Report, Summary, span};
use crate::metrics::title_of;

const STEPS: &str = "Environment steps";
/// The height of each of several small plots in one figure.
pub(super) const PANEL_HEIGHT: u32 = 220;

/// The number of small plots that fit side by side in `width` pixels.
pub(super) fn panels_across(width: u32) -> usize {
    (width / 330).max(1) as usize
}

impl Report {
    /// The groups that plots show. If there are more groups than colours, plots show the best by
    /// IQM.
    fn shown(&self) -> Vec<&Summary> {
        let mut shown: Vec<&Summary> = self.groups.iter().collect();
        if shown.len() > COLORS.len() {
            let signed_iqm = |group: &Summary| self.goal.signed(group.iqm.value);
            shown.sort_by(|a, b| signed_iqm(b).total_cmp(&signed_iqm(a)));
            shown.truncate(COLORS.len());
        }
        shown
    }

    /// What an axis calls `metric`.
    fn label(&self, metric: &str) -> String {
        format!("{}{}", title_of(metric), if self.is_scaled { ", normalised" } else { "" })
    }

    /// The learning curves.
    pub(super) fn curves(&self, figure: &Figure) -> Result<String, Fault> {
        let shown = self.shown();
        let points = || shown.iter().flat_map(|group| &group.curve);
        let steps = 0.0..points().map(|point| point.at).fold(1.0, f64::max);
        let steps = figure.xlim.map_or(steps, |[low, high]| low..high);
        let visible = points().filter(|point| (steps.start..=steps.end).contains(&point.at));
        let values = span(visible.flat_map(|point| [point.estimate.low, point.estimate.high]));
        let [title, xlabel, ylabel] = [&figure.title, &figure.xlabel, &figure.ylabel]
            .map(|text| text.as_deref().map(printable));
        let ylabel = ylabel.unwrap_or(format!("{} (IQM)", self.label(&self.curve_metric)));
        let x = Axis { range: steps, label: xlabel.as_deref().unwrap_or(STEPS) };
        let y = Axis { range: figure.ylim.map_or(values, |[low, high]| low..high), label: &ylabel };
        over_a_legend(figure, &shown, None, |area| {
            lines(area, &shown, [&x, &y], title.as_deref(), |group| &group.curve)
        })
    }

    /// The performance profiles.
    pub(super) fn profiles(&self, figure: &Figure) -> Result<String, Fault> {
        let shown = self.shown();
        let ends = &shown[0].profile;
        let x =
            Axis { range: ends[0].at..ends[ends.len() - 1].at, label: &self.label(&self.metric) };
        let y = Axis { range: -0.02..1.02, label: "Share of runs above" };
        over_a_legend(figure, &shown, None, |area| {
            lines(area, &shown, [&x, &y], None, |group| &group.profile)
        })
    }

    /// A small plot of the learning curve, and of each of the diagnostics that some group has logged.
    pub(super) fn diagnostics(&self, figure: &Figure) -> Result<String, Fault> {
        let shown = self.shown();
        let is_logged = |&at: &usize| shown.iter().any(|group| !group.diagnostics[at].is_empty());
        let logged = (0..DIAGNOSTICS.len()).filter(is_logged).map(Some);
        let panels = Vec::from_iter([None].into_iter().chain(logged));
        let across = panels_across(figure.pixels().0);
        let down = panels.len().div_ceil(across);
        let last_step =
            shown.iter().flat_map(|group| &group.curve).map(|point| point.at).fold(1.0, f64::max);
        let draw = |(area, &diagnostic): (Area, &Option<usize>)| {
            let points = shown.iter().flat_map(|group| group.series(diagnostic));
            let range = span(points.flat_map(|point| [point.estimate.low, point.estimate.high]));
            let label = diagnostic
                .map_or(self.label(&self.curve_metric), |at| title_of(DIAGNOSTICS[at]).into());
            let x = Axis { range: 0.0..last_step, label: STEPS };
            lines(&area, &shown, [&x, &Axis { range, label: &label }], None, |group| {
                group.series(diagnostic)
            })
        };
        over_a_legend(figure, &shown, Some(PANEL_HEIGHT * down as u32), |area| {
            area.split_evenly((down, across)).into_iter().zip(&panels).map(draw).collect()
        })
    }

    /// For each group, its IQM in its interval and a dot for each run, under its name.
    pub(super) fn intervals(&self, figure: &Figure) -> Result<String, Fault> {
        let groups = self.shown();
        let width = figure.pixels().0;
        let names = Vec::from_iter(groups.iter().map(|group| wrapped(&group.legend, width - 56)));
        let row_height = |name: &Vec<String>| f64::from(LINE_HEIGHT * name.len() as u32 + 28);
        let height: f64 = names.iter().map(row_height).sum();
        let scores = span(groups.iter().flat_map(|group| &group.runs).map(|run| run.score));
        let size = (width, height as u32 + 58);
        let drawn = svg(size, |area| {
            let mut builder = ChartBuilder::on(area);
            builder.margin(8).margin_right(28).margin_left(28).x_label_area_size(42);
            let mut chart = builder.build_cartesian_2d(scores.clone(), -height..0.0)?;
            let mut mesh = chart.configure_mesh();
            mesh.x_desc(self.label(&self.metric))
                .x_labels((width / 90).max(3) as usize)
                .x_label_formatter(&tick);
            mesh.disable_y_mesh()
                .label_style(FONT)
                .max_light_lines(0)
                .bold_line_style(GRID)
                .draw()?;
            let mut top = 0.0;
            for ((group, name), color) in groups.iter().zip(&names).zip(COLORS) {
                let line = |(row, text): (u32, &String)| {
                    Text::new(
                        text.clone(),
                        (scores.start, top - f64::from(row * LINE_HEIGHT + 3)),
                        FONT,
                    )
                };
                chart.draw_series((0..).zip(name).map(line))?;
                top -= row_height(name);
                let (y, iqm) = (top + 15.0, group.iqm);
                let interval = [(iqm.low, y - 8.0), (iqm.high, y + 8.0)];
                chart.draw_series([Rectangle::new(interval, color.mix(0.3).filled())])?;
                let dot = |score| Circle::new((score, y), 3, color.mix(0.6).filled());
                chart.draw_series(group.runs.iter().map(|run| dot(run.score)))?;
                let mark = [(iqm.value, y - 11.0), (iqm.value, y + 11.0)];
                chart.draw_series([PathElement::new(mark, color.stroke_width(3))])?;
            }
            Ok(String::new())
        });
        Ok(figure.in_inches(drawn?, size))
    }
}

impl Summary {
    /// One of the [`DIAGNOSTICS`], or else the learning curve.
    fn series(&self, diagnostic: Option<usize>) -> &[Point] {
        diagnostic.map_or(&self.curve, |at| &self.diagnostics[at])
    }
}

/// A figure whose plots are above a legend of `groups`. Unless the plots have a `height` of their
/// own, the legend takes up to a third of the figure, and a longer legend makes the figure taller.
fn over_a_legend(
    figure: &Figure,
    groups: &[&Summary],
    height: Option<u32>,
    draw: impl FnOnce(&Area) -> Result<String, Fault>,
) -> Result<String, Fault> {
    let (width, whole) = figure.pixels();
    let legend = Legend::new(&Vec::from_iter(groups.iter().map(|it| it.legend.clone())), width);
    let height = height.unwrap_or(whole - legend.height.min(whole / 3));
    let size = (width, height + legend.height);
    let drawn = svg(size, |area| {
        let (plots, below) = area.split_vertically(height);
        legend.draw(&below)?;
        draw(&plots)
    });
    Ok(figure.in_inches(drawn?, size))
}

/// Draws axes in `area`, and returns a line in a band for each group.
fn lines(
    area: &Area,
    groups: &[&Summary],
    [x, y]: [&Axis; 2],
    title: Option<&str>,
    points: impl Fn(&Summary) -> &[Point],
) -> Result<String, Fault> {
    let mut shapes = Shapes::new(&axes(area, [x, y], title, &tick)?);
    let edge =
        |group, of: fn(&Point) -> f64| points(group).iter().map(move |point| (point.at, of(point)));
    // Many bands on top of each other would hide the lines.
    let opacity = (0.48 / groups.len() as f64).min(0.16);
    for (group, color) in groups.iter().zip(COLORS) {
        let [low, high] = [edge(group, |it| it.estimate.low), edge(group, |it| it.estimate.high)];
        shapes.band(low.chain(high.rev()), color, opacity);
    }
    for (group, color) in groups.iter().zip(COLORS) {
        shapes.line(&Vec::from_iter(edge(group, |point| point.estimate.value)), color);
    }
    Ok(shapes.to_svg())
}
