//! A graph as one C99 function that gives the CPU's bits.

mod code;
mod functions;
mod nodes;
mod sums;

use self::code::{Code, View, c_type, has_type};
use super::cpu::settled;
use super::export::ExportError;
use crate::graph::Graph;
use crate::types::Type;

/// Larger scratch memory is static, since a microcontroller's task often has a stack of only 8 KiB.
const MOST_STACK_BYTES: usize = 4096;

/// The directives that keep a compiler's options from changing the results.
const PREAMBLE: &str = include_str!("preamble.h");

/// What [`Graph::to_c`] writes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CFiles {
    /// The header, which declares the function and documents its shapes and its memory.
    pub header: String,
    /// The source file, which does not need the header.
    pub source: String,
}

impl Graph {
    /// A C99 `function` that gives the bits of [`jit`](crate::jit) on a CPU. It allocates nothing,
    /// and needs only `fmaf` and `sqrtf`. It takes a row-major array for each of the argument's and
    /// the result's leaves, under these names. What the function captured becomes constants.
    ///
    /// ```
    /// # use keyfold_array::{make_graph, prelude::*};
    /// let files = make_graph(|x: Array| x.tanh())(Array::ones([3])).to_c("squash", &["x"], &["y"])?;
    /// assert!(files.header.contains("void squash(const float *x, float *y);"));
    /// # Ok::<(), keyfold_array::ExportError>(())
    /// ```
    pub fn to_c(
        &self,
        function: &str,
        inputs: &[&str],
        outputs: &[&str],
    ) -> Result<CFiles, ExportError> {
        self.check_names(inputs, outputs)?;
        if let Some(name) =
            [&[function], inputs, outputs].concat().iter().find(|it| !is_identifier(it))
        {
            let rule = "it takes ASCII letters, digits and `_`, and no digit first";
            return Err(ExportError::Names(format!("{name:?} is no name in C; {rule}")));
        }
        let graph = self.in_real_numbers();
        let mut code = Code::default();
        let types = [&graph.input_types()[..inputs.len()], &graph.output_types()].concat();
        if let Some(ty) = types.iter().find(|ty| !has_type(ty.dtype)) {
            return Err(ExportError::Lacks {
                target: "C",
                operation: "an array".into(),
                dtype: ty.dtype,
            });
        }
        // The source numbers its parameters, so that the user's names cannot clash with its own.
        let own: Vec<String> = (0..inputs.len())
            .map(|at| format!("input{at}"))
            .chain((0..outputs.len()).map(|at| format!("output{at}")))
            .collect();
        let mut given: Vec<View> =
            own.iter().zip(&types).map(|(name, ty)| View::named(name.clone(), ty)).collect();
        let targets = given.split_off(inputs.len());
        given.extend(graph.captures()?.iter().map(|it| code.constant(&it.values, &it.ty)));
        let results = code.graph(&settled(&graph), given)?;
        targets.iter().zip(&results).for_each(|(target, result)| code.write(target, result));

        let declared = |names: &[&str]| {
            let parameter = |(at, (name, ty)): (usize, (&&str, &Type))| {
                format!(
                    "{}{} *{name}",
                    if at < inputs.len() { "const " } else { "" },
                    c_type(ty.dtype)
                )
            };
            let parameters: Vec<String> =
                names.iter().zip(&types).enumerate().map(parameter).collect();
            if names.is_empty() { "void".into() } else { parameters.join(", ") }
        };
        let names = [inputs, outputs].concat();
        let own = own.iter().map(String::as_str).collect::<Vec<_>>();
        let shapes: String = names
            .iter()
            .zip(&types)
            .map(|(name, ty)| format!(" *   {name}: {:?}\n", ty.shape))
            .collect();
        Ok(CFiles {
            header: header(
                function,
                &format!("void {function}({})", declared(&names)),
                &shapes,
                code.scratch().1,
            ),
            source: source(&code, function, &declared(&own), &own),
        })
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

const OPENING: &str = "/* Written by keyfold. */";
const INCLUDES: &str = "#include <stdbool.h>\n#include <stdint.h>";

fn header(function: &str, signature: &str, shapes: &str, bytes: usize) -> String {
    let guard = format!("{}_H", function.to_uppercase());
    let memory = match bytes <= MOST_STACK_BYTES {
        true => "the stack, so any thread may call it at any time",
        false => "static memory, so only one call may run at a time",
    };
    format!(
        "{OPENING}\n#ifndef {guard}\n#define {guard}\n\n{INCLUDES}\n\n\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n\
         /* The arrays are row-major, of these shapes:\n{shapes} * It works in about {bytes} bytes of {memory}.\n */\n\
         {signature};\n\n#ifdef __cplusplus\n}}\n#endif\n\n#endif\n"
    )
}

/// `declared` is the text that declares the `parameters`.
fn source(code: &Code, function: &str, declared: &str, parameters: &[&str]) -> String {
    let (members, bytes) = code.scratch();
    let storage = if bytes <= MOST_STACK_BYTES { "" } else { "static " };
    let scratch = if members.is_empty() {
        members
    } else {
        format!("    {storage}struct {{\n{members}    }} scratch;\n")
    };
    let unused = parameters.iter().filter(|name| !code.body.contains(&format!("{name}[")));
    let unused: String = unused.map(|name| format!("    (void){name};\n")).collect();
    let constants = code.constants();
    let helpers = code.functions.text();
    let body = &code.body;
    let arguments = parameters.join(", ");
    format!(
        r#"{OPENING}
{INCLUDES}
{PREAMBLE}
#ifdef __cplusplus
extern "C"
#endif
void {function}({declared});

{constants}{helpers}KEYFOLD_LOCAL void {function}_body({declared}) {{
{scratch}{unused}{body}}}

#ifdef KEYFOLD_ASKS_FOR_FMA
__attribute__((target("avx2,fma"))) static void {function}_with_fma({declared}) {{
    {function}_body({arguments});
}}
#endif

void {function}({declared}) {{
#ifdef KEYFOLD_ASKS_FOR_FMA
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {{
        {function}_with_fma({arguments});
        return;
    }}
#endif
    {function}_body({arguments});
}}
"#
    )
}
