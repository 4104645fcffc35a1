//! Commands that build CUDA with nvcc, but are not written as nvcc takes them.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Nvcc,
    /// Kokkos' `nvcc_wrapper`, which takes the host compiler's options too, and any C++ file as CUDA.
    Wrapper,
    /// Rewritten for clangd by Bazel's hedron extractor, which drops all that only nvcc knows.
    Clangd,
}

/// Options of the wrapper or the host compiler that change no device code, and that nvcc would misread.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    "-pedantic", "-ansi", "--show", "--nvcc-wrapper-show", "--replace-pragma-ident", "--remove-duplicate-link-files",
    "-xcuda", "-xcu",
];
const IGNORED_PREFIXES: &[&str] = &["-W", "-O", "--cuda-"];

impl Dialect {
    /// Of a command whose `program` has a name that starts with `nvcc`.
    pub fn of(program: &str, options: &[String]) -> Dialect {
        match program {
            _ if program.starts_with("nvcc_wrapper") => Dialect::Wrapper,
            _ if options.iter().any(|option| option == "-Xclang") => Dialect::Clangd,
            _ => Dialect::Nvcc,
        }
    }

    pub fn translate(self, options: &[String]) -> Vec<String> {
        let added: &[&str] = match self {
            Dialect::Nvcc => return options.to_vec(),
            Dialect::Wrapper => &["-forward-unknown-to-host-compiler"],
            // These only permit more, so they do no harm where the build lacks them.
            Dialect::Clangd => {
                &["-forward-unknown-to-host-compiler", "--expt-relaxed-constexpr", "--extended-lambda"]
            }
        };
        let mut translated: Vec<String> = added.iter().map(|&option| option.to_owned()).collect();
        let mut words = options.iter().map(String::as_str).peekable();
        while let Some(word) = words.next() {
            match word {
                "-Xclang" => drop(words.next()),
                // nvcc's takes a kind of warning, and the host compiler's takes nothing.
                "-Werror" => drop(words.next_if(|next| !next.starts_with('-') && !next.contains('.'))),
                _ if word.starts_with("-X") && !word.contains('=') => {
                    translated.extend([word].into_iter().chain(words.next()).map(str::to_owned));
                }
                _ if IGNORED.contains(&word) || IGNORED_PREFIXES.iter().any(|it| word.starts_with(it)) => {}
                _ if word.starts_with("-iquote") => translated.push(word.replacen("-iquote", "-I", 1)),
                _ if word.starts_with("-std=") || word.starts_with("--std=") => {
                    let spellings = [("gnu", "c"), ("1y", "14"), ("1z", "17"), ("2a", "20"), ("2b", "23")];
                    translated
                        .push(spellings.iter().fold(word.to_owned(), |it, (from, to)| it.replace(from, to)));
                }
                _ => translated.push(word.to_owned()),
            }
        }
        translated
    }
}
