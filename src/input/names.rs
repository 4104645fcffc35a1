//! Kernel names as users write them.

use cpp_demangle::{DemangleOptions, Symbol};

/// `_Z4lockPi` as `lock(int*)`. Other names stay as they are.
pub fn demangle(name: &str) -> String {
    demangle_with(name, &DemangleOptions::new().no_return_type())
}

/// `_ZN4hash6insertIiEEvPT_` as `hash::insert`: what the instances of a template share.
pub fn template_name(name: &str) -> String {
    demangle(name)
        .replace("(anonymous namespace)::", "")
        .split(['<', '('])
        .next()
        .unwrap_or_default()
        .to_owned()
}

fn demangle_with(name: &str, options: &DemangleOptions) -> String {
    // Under separate compilation nvcc puts `__nv_static_`, a length and that many characters before a static name.
    let unprefixed = name.strip_prefix("__nv_static_").and_then(|rest| {
        let (length, rest) = rest.split_once('_')?;
        rest.get(length.parse::<usize>().ok()? + 1..)
    });
    let symbol = unprefixed
        .or(Some(name))
        .filter(|name| name.starts_with("_Z"))
        .and_then(|name| Symbol::new(name).ok());
    let Some(text) = symbol.and_then(|symbol| symbol.demangle_with_options(options).ok()) else {
        return name.to_owned();
    };
    // nvcc puts a static function in a namespace that is named by a hash.
    let outside = text.strip_prefix("_INTERNAL_").and_then(|rest| rest.split_once("::"));
    outside.map_or(&*text, |(_, name)| name).to_owned()
}

/// Names or patterns with `*` and `?`. None at all selects every function.
#[derive(Clone, Debug, Default, Hash)]
pub struct KernelFilter(pub Vec<String>);

impl KernelFilter {
    /// The patterns that select none of `linker_names`.
    pub fn unmatched(&self, linker_names: &[&str]) -> Vec<&str> {
        let selects_any = |pattern: &String| {
            let alone = KernelFilter(vec![pattern.clone()]);
            linker_names.iter().any(|name| alone.selects(name))
        };
        self.0.iter().filter(|pattern| !selects_any(pattern)).map(String::as_str).collect()
    }

    /// A function goes by its linker name and its C++ name, with or without parameters, template
    /// arguments and namespaces.
    pub fn selects(&self, linker_name: &str) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let qualified = demangle_with(linker_name, &DemangleOptions::new().no_return_type().no_params());
        let plain = qualified.split('<').next().unwrap_or_default();
        let namespaces = plain.rfind("::").map_or(0, |position| position + 2);
        let full = demangle(linker_name);
        let names = [linker_name, &full, &qualified, plain, &qualified[namespaces..], &plain[namespaces..]];
        let unspaced = |text: &str| text.bytes().filter(|byte| *byte != b' ').collect::<Vec<_>>();
        self.0.iter().any(|pattern| names.iter().any(|name| matches(&unspaced(pattern), &unspaced(name))))
    }
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    // Whether the pattern so far matches each prefix of the name.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for &wanted in pattern {
        if wanted == b'*' {
            (1..reached.len()).for_each(|length| reached[length] |= reached[length - 1]);
        } else {
            for (index, &byte) in name.iter().enumerate().rev() {
                reached[index + 1] = reached[index] && (wanted == b'?' || wanted == byte);
            }
            reached[0] = false;
        }
    }
    reached[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEMPLATE: &str = "_ZN4hash6insertIiEEvPT_";

    #[test]
    fn names_are_demangled() {
        assert_eq!(demangle(TEMPLATE), "hash::insert<int>(int*)");
        assert_eq!(demangle("_ZN32_INTERNAL_7b552e34_4_w_cu__Z1ePi1bEPi"), "b(int*)");
        assert_eq!(demangle("f"), "f");
    }

    #[test]
    fn a_kernel_goes_by_every_form_of_its_name() {
        let selects = |pattern: &str| KernelFilter(vec![pattern.to_owned()]).selects(TEMPLATE);
        for pattern in
            [TEMPLATE, "insert", "hash::insert", "insert<int>", "hash::insert<int>(int *)", "ins*", "*s?rt"]
        {
            assert!(selects(pattern), "{pattern}");
        }
        for pattern in ["ins", "hash", "insert<float>", "insert?"] {
            assert!(!selects(pattern), "{pattern}");
        }
    }
}
