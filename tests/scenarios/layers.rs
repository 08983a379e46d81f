//! The scheduler's imports run one way, and its rules stay free of IO and of the clock.

use std::{fs, path::Path};

use syn::{UseTree, visit::Visit};
use walkdir::WalkDir;

/// A module may import only those after it, and its own parts.
const LAYERS: &str = "http::pages http forge::github forge::git writer planner planner::instrument report view store \
                      rules::gate rules::review rules::pools rules::money rules::reads rules::fair_queue \
                      rules::retiming config";

/// Every path that a file names, with `use` trees spelled out. Macros' arguments are not looked into.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn spell_out(&mut self, start: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [start, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.spell_out(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.spell_out(start, item)),
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.0.push(with(ident))
            }
            UseTree::Glob(_) => self.0.push(start.to_vec()),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.spell_out(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// A module that is written out inside a file holds its tests.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

/// Each module of the scheduler, with each path that it names. Paths inside the crate are given from its root.
fn named_paths() -> Vec<(String, String)> {
    let (root, mut named) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("scheduler/src"), Vec::new());
    for file in WalkDir::new(&root)
        .into_iter()
        .map(Result::unwrap)
        .filter(|file| file.path().extension() == Some("rs".as_ref()))
    {
        let name = file.path().strip_prefix(&root).unwrap().with_extension("");
        let module: Vec<_> =
            name.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect();
        let mut paths = Paths::default();
        paths.visit_file(&syn::parse_file(&fs::read_to_string(file.path()).unwrap()).unwrap());
        for path in paths.0.iter().filter(|path| path.len() > 1) {
            let up = path.iter().take_while(|part| *part == "super").count();
            let from_root = match path[0].as_str() {
                "crate" => path[1..].to_vec(),
                "super" => [&module[..module.len() - up], &path[up..]].concat(),
                _ => path.clone(),
            };
            named.push((module.join("::"), from_root.join("::")));
        }
    }
    named
}

/// The position of the innermost layer that a path is in. What `rules` itself exports is the gate's.
fn layer(path: &str) -> Option<usize> {
    let within = |path: &str| {
        let holds = |(_, layer): &(_, &str)| format!("{path}::").starts_with(&format!("{layer}::"));
        LAYERS.split_whitespace().enumerate().filter(holds).max_by_key(|(_, layer)| layer.len())
    };
    within(path).or_else(|| within(&path.replacen("rules", "rules::gate", 1))).map(|(position, _)| position)
}

#[test]
fn no_two_folders_import_each_other() {
    let named = named_paths();
    let imports = named.iter().filter_map(|(from, to)| Some((layer(from)?.cmp(&layer(to)?), from, to)));
    let (upward, others): (Vec<_>, Vec<_>) = imports.partition(|(order, ..)| order.is_gt());
    assert_eq!(upward, []);
    assert!(others.iter().filter(|(order, ..)| order.is_lt()).count() > 100);
    assert!(named.iter().all(|(module, _)| layer(module).is_some()), "a new folder needs its place among the layers");
}

#[test]
fn rules_do_no_io_and_read_no_clock() {
    let outside =
        ["tokio::", "std::fs", "std::io", "std::env", "std::process", "Timestamp::now", "Instant", "tracing::"];
    let of_rules: Vec<_> = named_paths().into_iter().filter(|(module, _)| module.starts_with("rules")).collect();
    assert!(of_rules.iter().any(|(_, path)| path == "jiff::Timestamp"));
    assert_eq!(
        Vec::from_iter(of_rules.iter().filter(|(_, path)| outside.iter().any(|name| path.contains(name)))),
        Vec::<&(String, String)>::new()
    );
}
