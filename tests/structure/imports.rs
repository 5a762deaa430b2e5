//! Which module names what, read from the source. It sees every path, also within macros.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::buffer::{Cursor, TokenBuffer};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, Meta, UseTree};

/// The segments of a path. The crate's root module has none.
pub type Segments = Vec<String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// The module that defines it, whichever re-exports it.
    Module(Segments),
    /// Of another crate or the language: `std::time::Instant::now`, `println`, `async`.
    Foreign(Segments),
}

#[derive(Default)]
struct Module {
    /// Each with its source, unless that is in a file of its own.
    children: Vec<(String, Option<Vec<Item>>)>,
    defined: BTreeSet<String>,
    imported: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    named: BTreeSet<Segments>,
    /// The types that it gives methods of their own.
    extended: Vec<Segments>,
}

/// The crate without its test code.
pub struct Source {
    /// Each module, with each thing that it names and the path by which it does.
    pub uses: Vec<(Segments, Target, String)>,
    /// Each module that gives a type methods, with the module that defines the type.
    pub inherent_impls: Vec<(Segments, Segments)>,
}

impl Source {
    /// Each of `planted` is a file under `src`, and text to add to it.
    pub fn read(planted: &[(&str, &str)]) -> Self {
        let modules = Crate::read(planted);
        Self {
            uses: modules.uses(),
            inherent_impls: modules.inherent_impls(),
        }
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(planted: &[(&str, &str)]) -> Self {
        let mut all = Self::default();
        let mut unread = vec![(Segments::new(), None)];
        while let Some((path, items)) = unread.pop() {
            let mut module = Module::default();
            for item in &items.unwrap_or_else(|| parse(&path, planted)) {
                module.visit_item(item);
            }
            for (name, items) in module.children.drain(..) {
                unread.push(([path.clone(), vec![name]].concat(), items));
            }
            all.0.insert(path, module);
        }
        all
    }

    fn uses(&self) -> Vec<(Segments, Target, String)> {
        let of_each = self.0.iter().flat_map(|(from, module)| {
            let named = module.named.iter();
            named.map(|path| (from.clone(), self.resolve(from, path), path.join("::")))
        });
        of_each.collect()
    }

    fn inherent_impls(&self) -> Vec<(Segments, Segments)> {
        let of_each = self.0.iter().flat_map(|(at, module)| {
            (module.extended.iter()).filter_map(|path| match self.resolve(at, path) {
                Target::Module(owner) => Some((at.clone(), owner)),
                Target::Foreign(_) => None,
            })
        });
        of_each.collect()
    }

    fn resolve(&self, from: &[String], path: &[String]) -> Target {
        (self.find(from, path, &mut Vec::new())).unwrap_or(Target::Foreign(path.into()))
    }

    /// `None` if the module has no such name. `searched` ends a round of glob imports.
    fn find(&self, at: &[String], path: &[String], searched: &mut Vec<Segments>) -> Option<Target> {
        let Some((name, rest)) = path.split_first() else {
            return Some(Target::Module(at.into()));
        };
        let (module, child) = (&self.0[at], [at, &path[..1]].concat());
        let is_child = self.0.contains_key(&child);
        match (name.as_str(), module.imported.get(name)) {
            ("crate", _) => self.find(&[], rest, searched),
            ("self", _) => self.find(at, rest, searched),
            ("super", _) => self.find(&at[..at.len() - 1], rest, searched),
            // A function may have the name of the module that it is imported from.
            _ if is_child && !rest.is_empty() => self.find(&child, rest, searched),
            (_, Some(source)) if is_child || source[0] != *name => {
                Some(self.resolve(at, &[source, rest].concat()))
            }
            _ if is_child => Some(Target::Module(child)),
            _ if module.defined.contains(name) => Some(Target::Module(at.into())),
            _ if searched.iter().any(|seen| seen == at) => None,
            _ => {
                searched.push(at.into());
                module.globs.iter().find_map(|glob| {
                    match self.find(at, glob, &mut vec![at.into()])? {
                        Target::Module(source) => self.find(&source, path, searched),
                        Target::Foreign(_) => None,
                    }
                })
            }
        }
    }
}

fn parse(module: &[String], planted: &[(&str, &str)]) -> Vec<Item> {
    let (source, stem) = (Path::new("src"), module.join("/"));
    let file = match module {
        [] => "lib.rs".into(),
        _ if source.join(format!("{stem}.rs")).exists() => format!("{stem}.rs"),
        _ => format!("{stem}/mod.rs"),
    };
    let mut text = std::fs::read_to_string(source.join(&file)).expect(&file);
    text.extend(planted.iter().filter(|own| own.0 == file).map(|own| own.1));
    syn::parse_file(&text).expect(&file).items
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident("cfg") => {
            ["test", "any (test , fuzzing)"].contains(&list.tokens.to_string().as_str())
        }
        _ => false,
    })
}

impl Module {
    fn import(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, alias) = match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.import(path, &next.tree);
            }
            UseTree::Group(group) => {
                return (group.items.iter()).for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.named.insert(path.clone());
                return self.globs.push(path);
            }
            UseTree::Name(own) => (&own.ident, None),
            UseTree::Rename(own) => (&own.ident, Some(own.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        let name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.named.insert(path.clone());
        self.imported.insert(name, path);
    }

    /// A macro's input has no syntax to go by, so each `a::b` in it counts as a path.
    fn scan(&mut self, mut cursor: Cursor<'_>) {
        let mut path = Segments::new();
        while let Some((_, next)) = cursor.token_tree() {
            if let Some((inside, ..)) = cursor.any_group() {
                self.scan(inside);
            }
            path.extend(cursor.ident().map(|(name, _)| name.to_string()));
            match after_colon(next).and_then(after_colon) {
                Some(rest) => cursor = rest,
                None => {
                    let path = std::mem::take(&mut path);
                    self.named.extend((path.len() > 1).then_some(path));
                    cursor = next;
                }
            }
        }
    }
}

fn segments(path: &syn::Path) -> Segments {
    let names = path.segments.iter().map(|own| own.ident.to_string());
    names.collect()
}

fn after_colon(cursor: Cursor<'_>) -> Option<Cursor<'_>> {
    let (sign, rest) = cursor.punct()?;
    (sign.as_char() == ':').then_some(rest)
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(own) => (&own.attrs, Some(&own.ident)),
            Item::Enum(own) => (&own.attrs, Some(&own.ident)),
            Item::Fn(own) => (&own.attrs, Some(&own.sig.ident)),
            Item::Impl(own) => (&own.attrs, None),
            Item::Macro(own) => (&own.attrs, own.ident.as_ref()),
            Item::Mod(own) => (&own.attrs, None),
            Item::Static(own) => (&own.attrs, Some(&own.ident)),
            Item::Struct(own) => (&own.attrs, Some(&own.ident)),
            Item::Trait(own) => (&own.attrs, Some(&own.ident)),
            Item::Type(own) => (&own.attrs, Some(&own.ident)),
            Item::Use(own) => (&own.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if is_for_tests(attributes) {
            return;
        }
        self.defined.extend(name.map(ToString::to_string));
        match item {
            Item::Mod(own) => {
                let items = own.content.clone().map(|(_, items)| items);
                self.children.push((own.ident.to_string(), items));
            }
            Item::Use(own) => self.import(Segments::new(), &own.tree),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        if let (None, syn::Type::Path(own)) = (&block.trait_, &*block.self_ty) {
            self.extended.push(segments(&own.path));
        }
        visit::visit_item_impl(self, block);
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(own) if is_for_tests(&own.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    /// A lone name is a variable, or has an import that counts already.
    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.named.insert(segments(path));
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.named.insert(segments(&call.path));
        self.scan(TokenBuffer::new2(call.tokens.clone()).begin());
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        (self.named).extend(signature.asyncness.map(|_| vec!["async".into()]));
        visit::visit_signature(self, signature);
    }

    fn visit_expr_async(&mut self, block: &syn::ExprAsync) {
        self.named.insert(vec!["async".into()]);
        visit::visit_expr_async(self, block);
    }

    /// `pub(in crate::engine)` uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
