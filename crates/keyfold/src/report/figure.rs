//! How a report's figures look.

use serde::Deserialize;

/// Figures are laid out in pixels of this size, at which their text prints at about eight points.
const PIXELS_PER_INCH: f64 = 110.0;

/// The user's changes to the figures. The labels and limits are the learning curves'.
#[derive(Clone, Debug, Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Figures")]
pub struct Figure {
    /// A title above the learning curves
    #[arg(long, value_name = "TEXT", requires = "out")]
    pub title: Option<String>,
    /// The label of the learning curves' x axis
    #[arg(long, value_name = "TEXT", requires = "out")]
    pub xlabel: Option<String>,
    /// The label of their y axis
    #[arg(long, value_name = "TEXT", requires = "out")]
    pub ylabel: Option<String>,
    /// The limits of their x axis
    #[arg(long, value_name = "LOW..HIGH", value_parser = limits, allow_hyphen_values = true, requires = "out")]
    pub xlim: Option<[f64; 2]>,
    /// The limits of their y axis
    #[arg(long, value_name = "LOW..HIGH", value_parser = limits, allow_hyphen_values = true, requires = "out")]
    pub ylim: Option<[f64; 2]>,
    /// The size of each figure in inches, such as 3.5x2.5 [default: 6.9x3.8]
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = size, requires = "out")]
    pub size: Option<[f64; 2]>,
}

fn pair(text: &str, separator: &str) -> Option<[f64; 2]> {
    let (first, second) = text.split_once(separator)?;
    Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
}

fn limits(text: &str) -> Result<[f64; 2], &'static str> {
    pair(text, "..").ok_or("write two numbers, as in -200..0")
}

fn size(text: &str) -> Result<[f64; 2], &'static str> {
    pair(text, "x").ok_or("write a width and a height in inches, as in 3.5x2.5")
}

impl Figure {
    /// Refuses limits and sizes that cannot be drawn.
    pub(crate) fn check(&self) -> Result<(), String> {
        for (name, limits) in [("xlim", self.xlim), ("ylim", self.ylim)] {
            let is_drawable = |[low, high]: [f64; 2]| {
                let largest = low.abs().max(high.abs());
                largest < 1e30 && high - low > 1e-9 * largest + 1e-30
            };
            if let Some([low, high]) = limits.filter(|&limits| !is_drawable(limits)) {
                return Err(format!(
                    "`{name}` is {low} to {high}, but must be two finite numbers that rise"
                ));
            }
        }
        match self.size {
            Some(sides @ [width, height]) if !sides.iter().all(|it| (1.5..=40.0).contains(it)) => {
                Err(format!(
                    "`size` is {width} by {height}, but each side must be from 1.5 to 40 inches"
                ))
            }
            _ => Ok(()),
        }
    }

    /// The width and the height in pixels.
    pub(super) fn pixels(&self) -> (u32, u32) {
        let [width, height] =
            self.size.unwrap_or([6.9, 3.8]).map(|it| (it * PIXELS_PER_INCH).round() as u32);
        (width, height)
    }

    /// `svg`, which was drawn in these pixels, with its size in inches if the user has chosen a size.
    pub(super) fn in_inches(&self, svg: String, (width, height): (u32, u32)) -> String {
        if self.size.is_none() {
            return svg;
        }
        let [across, down] = [width, height].map(|pixels| f64::from(pixels) / PIXELS_PER_INCH);
        let pixels = format!("width=\"{width}\" height=\"{height}\"");
        svg.replacen(&pixels, &format!("width=\"{across:.2}in\" height=\"{down:.2}in\""), 1)
    }
}
