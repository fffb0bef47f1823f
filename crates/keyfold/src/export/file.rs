//! Writing a policy to a file of any format.

use std::path::{Path, PathBuf};

use keyfold_rl::Policy;

use super::{Greedy, header, to_c, to_onnx, to_stablehlo};
use crate::run::{check_not_a_runs_file, write_file};
use crate::{ConfigError, RunError};

/// A kind of file that holds a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Format {
    /// For ONNX Runtime and similar engines
    Onnx,
    /// For XLA, and so for JAX and TPUs
    Stablehlo,
    /// One C99 file, with a header beside it
    C,
    /// For keyfold itself
    Safetensors,
}

/// How [`write()`] writes a policy. These are the options of `keyfold export`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// Without a format, the file's ending must name one.
    pub format: Option<Format>,
    /// The rows of a StableHLO module, if not 1.
    pub batch: Option<usize>,
    /// Whether the weights are [in eight bits](Greedy::in_int8).
    pub is_int8: bool,
}

impl Format {
    /// The format that the ending of `path` stands for, if any.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_string_lossy().to_lowercase().as_str() {
            "onnx" => Some(Self::Onnx),
            "mlir" | "stablehlo" => Some(Self::Stablehlo),
            "c" => Some(Self::C),
            "safetensors" => Some(Self::Safetensors),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Onnx => "ONNX",
            Self::Stablehlo => "StableHLO",
            Self::C => "C",
            Self::Safetensors => "safetensors",
        }
    }

    fn ending(self) -> &'static str {
        match self {
            Self::Onnx => ".onnx",
            Self::Stablehlo => ".mlir",
            Self::C => ".c",
            Self::Safetensors => ".safetensors",
        }
    }

    /// The format to write to `path`. The `given` format or the file's ending must name it, and
    /// the two must not disagree.
    pub(super) fn choose(path: &Path, given: Option<Self>) -> Result<Self, String> {
        match (given, Self::of(path)) {
            (Some(given), Some(implied)) if given != implied => Err(format!(
                "its ending means {}, but the export is {}; end the name in {}",
                implied.name(),
                given.name(),
                given.ending()
            )),
            (Some(format), _) | (None, Some(format)) => Ok(format),
            (None, None) => {
                let found = match path.extension() {
                    Some(ending) => format!("keyfold writes no .{} files", ending.display()),
                    None => "it has no ending that names a format".to_owned(),
                };
                Err(format!(
                    "{found}; end the name in .onnx, .mlir, .c or .safetensors, or choose one of \
                     these formats with `--format`"
                ))
            }
        }
    }
}

/// Writes `policy` to `out`, and returns the files that it wrote. A run's own are refused.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// let policy = keyfold::Config::load("ppo_cartpole", &[])?.trainer(1)?.policy();
/// let files = keyfold::export::write(&policy, &folder.path().join("pole.c"), Default::default())?;
/// assert!(files[1].ends_with("pole.h"));
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn write(
    policy: &Policy,
    out: &Path,
    options: ExportOptions,
) -> Result<Vec<PathBuf>, RunError> {
    check_not_a_runs_file(out)?;
    let refusal = |problem: &dyn ToString| ConfigError {
        place: out.display().to_string(),
        problem: problem.to_string(),
    };
    let format = Format::choose(out, options.format).map_err(|it| refusal(&it))?;
    if options.batch.is_some() && format != Format::Stablehlo {
        let problem = "only StableHLO has a fixed `batch`; ONNX takes any, and C one observation";
        return Err(refusal(&problem).into());
    }
    let greedy = if options.is_int8 { Greedy::in_int8(policy) } else { policy.into() };
    match format {
        Format::Onnx => write_file(out, to_onnx(greedy).map_err(|it| refusal(&it))?)?,
        Format::Stablehlo => write_file(
            out,
            to_stablehlo(greedy, options.batch.unwrap_or(1)).map_err(|it| refusal(&it))?,
        )?,
        Format::C if Format::of(out) != Some(Format::C) => {
            return Err(
                refusal(&"C goes in a file that ends in .c, and its header beside that").into()
            );
        }
        Format::C => {
            let name = out.file_stem().unwrap_or_default().to_string_lossy();
            let files = to_c(greedy, &name).map_err(|it| refusal(&it))?;
            let header_path = out.with_extension("h");
            check_not_a_runs_file(&header_path)?;
            if !header::can_replace(&header_path, &files.header) {
                let problem = format!(
                    "its header would replace {}, which is not as an export left it; move that \
                     file away, or choose another name",
                    header_path.display()
                );
                return Err(refusal(&problem).into());
            }
            write_file(out, files.source)?;
            write_file(&header_path, header::with_checksum(&files.header))?;
            return Ok(vec![out.into(), header_path]);
        }
        Format::Safetensors if options.is_int8 => {
            return Err(refusal(
                &"safetensors keeps the policy as it is; int8 is for ONNX, C and StableHLO",
            )
            .into());
        }
        Format::Safetensors => policy.save(out).map_err(RunError::Write)?,
    }
    Ok(vec![out.into()])
}
