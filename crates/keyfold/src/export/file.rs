//! Writing a policy to a file of any format.

use std::path::{Path, PathBuf};

use keyfold_rl::Policy;

use super::{Greedy, to_c, to_onnx, to_stablehlo};
use crate::run::{check_not_a_runs_file, write_file};
use crate::{ConfigError, RunError};

/// A kind of file that holds a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Format {
    /// For ONNX Runtime and its kin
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
    /// Without one, the file's ending decides, or else it is ONNX.
    pub format: Option<Format>,
    /// The rows of a StableHLO module, if not 1.
    pub batch: Option<usize>,
    /// Whether the weights are [in eight bits](Greedy::in_int8).
    pub is_int8: bool,
}

impl Format {
    fn of(path: &Path) -> Self {
        match path.extension().map(|it| it.to_string_lossy().to_lowercase()).as_deref() {
            Some("mlir" | "stablehlo") => Self::Stablehlo,
            Some("c") => Self::C,
            Some("safetensors") => Self::Safetensors,
            _ => Self::Onnx,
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
    let format = options.format.unwrap_or_else(|| Format::of(out));
    let refusal = |problem: &dyn ToString| ConfigError {
        place: out.display().to_string(),
        problem: problem.to_string(),
    };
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
        Format::C if Format::of(out) != Format::C => {
            return Err(
                refusal(&"C goes in a file that ends in .c, and its header beside that").into()
            );
        }
        Format::C => {
            let (name, header) =
                (out.file_stem().unwrap_or_default().to_string_lossy(), out.with_extension("h"));
            let files = to_c(greedy, &name).map_err(|it| refusal(&it))?;
            check_not_a_runs_file(&header)?;
            // The user has named only the other file.
            if std::fs::read(&header).is_ok_and(|old| {
                old.split(|&it| it == b'\n').next().map(<[u8]>::trim_ascii)
                    != files.header.lines().next().map(str::as_bytes)
            }) {
                let problem = format!(
                    "its header would replace {}, which is no export's; choose another name",
                    header.display()
                );
                return Err(refusal(&problem).into());
            }
            write_file(out, files.source)?;
            write_file(&header, files.header)?;
            return Ok(vec![out.into(), header]);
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
