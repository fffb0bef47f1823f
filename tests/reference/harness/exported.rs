//! Running exported graphs in other programs, by way of `tests/python/exported.py`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use keyfold::array::{Complex, ExportError, eval_shape, make_graph};
use keyfold::prelude::*;
use serde_json::json;

use super::value::Value;
use super::{ASIDE, Family, check, run_cases};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    StableHlo,
    Onnx,
    C,
}

pub struct Runner(RefCell<(Child, BufReader<ChildStdout>)>);

impl Runner {
    pub fn new() -> Self {
        let python = std::env::var_os("KEYFOLD_PYTHON")
            .expect("KEYFOLD_PYTHON names a Python with jax and onnxruntime");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/exported.py");
        let mut child = Command::new(python)
            .arg(script)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self((child, answers).into())
    }

    /// The result of an exported `model`, which is `like` this.
    pub fn run<U: Tree>(&self, target: Target, model: &[u8], inputs: &impl Tree, like: &U) -> U {
        let described =
            |leaf: &Array| json!([leaf.dtype().to_string(), leaf.shape(), leaf.as_bytes()]);
        let [inputs, outputs] = [tree::leaves(inputs), tree::leaves(like)]
            .map(|it| it.iter().map(described).collect::<Vec<_>>());
        let (child, answers) = &mut *self.0.borrow_mut();
        let mut line = String::new();
        let request = json!([format!("{target:?}"), model, inputs, outputs]).to_string();
        writeln!(child.stdin.as_mut().unwrap(), "{request}").unwrap();
        answers.read_line(&mut line).unwrap();
        let results: Vec<Vec<u8>> =
            serde_json::from_str(&line).unwrap_or_else(|_| panic!("{target:?} said {line}"));
        let mut results = results.iter();
        tree::map(like, |leaf| {
            Array::from_bytes(results.next().unwrap(), leaf.shape(), leaf.dtype())
        })
    }

    /// What `target` makes of `function`.
    pub fn call<T: Tree, U: Tree>(
        &self,
        target: Target,
        function: impl Fn(T) -> U,
        argument: &T,
    ) -> Result<U, ExportError> {
        let own = || tree::map(argument, Array::clone);
        let graph = make_graph(&function)(own());
        let like = eval_shape(&function)(own());
        let names = [("x", tree::leaves(argument).len()), ("y", tree::leaves(&like).len())];
        let names = names
            .map(|(name, count)| (0..count).map(|at| format!("{name}{at}")).collect::<Vec<_>>());
        let [inputs, outputs] =
            names.each_ref().map(|it| it.iter().map(String::as_str).collect::<Vec<_>>());
        let model = match target {
            _ if outputs.is_empty() => return Ok(like),
            Target::StableHlo => graph.to_stablehlo()?.into_bytes(),
            Target::Onnx => graph.to_onnx(&inputs, &outputs)?,
            Target::C => graph.to_c("policy_act", &inputs, &outputs)?.source.into_bytes(),
        };
        Ok(self.run(target, &model, argument, &like))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        _ = self.0.get_mut().0.wait();
    }
}

/// The bits of each leaf, with every NaN alike.
pub fn bits(tree: &impl Tree) -> Vec<Vec<u8>> {
    let bits = |leaf: &Array| match leaf.dtype().is_inexact() {
        true => {
            let parts = leaf.to_vec::<Complex<f64>>().into_iter().flat_map(|z| [z.re, z.im]);
            parts.flat_map(|x| if x.is_nan() { f64::NAN } else { x }.to_le_bytes()).collect()
        }
        false => leaf.as_bytes().to_vec(),
    };
    tree::leaves(tree).iter().map(bits).collect()
}

/// Each case must give its expected result, and in C the compiled bits.
pub fn run_family(name: &str, family: Family, target: Target) {
    let runner = Runner::new();
    let evaluate = |call: Value| (family.evaluate)(&call);
    run_cases(name, &family, &format!("{target:?}"), |case, is_plain| {
        if is_plain {
            return Err(format!("{ASIDE}plain Rust, which has no graph"));
        }
        let lack = RefCell::new(None);
        check(case, "exported", |call| match runner.call(target, evaluate, &call) {
            Ok(result) => {
                assert!(
                    target != Target::C || bits(&result) == bits(&jit(evaluate)(call)),
                    "C's bits differ"
                );
                result
            }
            Err(error) => {
                assert!(target != Target::StableHlo, "{error}");
                let is_of_a_type = matches!(error, ExportError::Lacks { dtype, .. } if ![DType::F32, DType::I32, DType::U32].contains(&dtype));
                lack.replace(Some(if is_of_a_type {
                    "refused for a rarer type".into()
                } else {
                    error.to_string()
                }));
                jit(evaluate)(call)
            }
        })?;
        lack.take().map_or(Ok(()), |lack: String| Err(format!("{ASIDE}{lack}")))
    });
}
