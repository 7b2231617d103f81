//! Symbolic links among a model's files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use tensorkiln::{Model, Options, Result, Tensor};

use crate::{assert_fails, call, copy_fixture, files_of, x, y};

const REFUSED: &str = "a symbolic link leads from";

fn id_of_kiln(folder: &Path, options: &Options) -> Result<i64> {
    let words = Tensor::from_strings(&[1], ["kiln"])?;
    Ok(call(&Model::load_with(folder, options)?, "lookup", &[("words", words)])?.as_slice::<i64>()?[0])
}

/// Moves a file or a folder, and leaves a link to it.
fn move_behind_link(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::rename(from, to).unwrap();
    symlink(to, from).unwrap();
}

#[test]
fn a_link_out_of_the_model_s_folder_needs_its_end_allowed() {
    let parts = ["assets", "assets/words.txt", "variables", "variables/variables.index"];
    for part in parts.into_iter().chain(["variables/variables.data-00000-of-00001"]) {
        let root = tempfile::tempdir().unwrap();
        let [model, private, alias] = ["model", "model-private", "alias"].map(|name| root.path().join(name));
        copy_fixture(if part.starts_with("assets") { "vocabulary" } else { "tf2" }, &model);
        move_behind_link(&model.join(part), &private.join("moved"));
        symlink(&private, &alias).unwrap();
        for options in [Options::new(), Options::new().preload(true)] {
            assert_fails(Model::load_with(&model, &options), REFUSED);
            let allowed = options.allow_folder(&alias);
            match part.starts_with("assets") {
                true => assert_eq!(id_of_kiln(&model, &allowed), Ok(2)),
                false => {
                    let model = Model::load_with(&model, &allowed).unwrap();
                    assert_eq!(call(&model, "serving_default", &[("x", x())]), Ok(y()));
                }
            }
        }
    }
}

#[test]
fn links_may_end_in_the_model_s_folder() {
    let folder = tempfile::tempdir().unwrap();
    copy_fixture("vocabulary", folder.path());
    move_behind_link(&folder.path().join("assets/words.txt"), &folder.path().join("data/words"));
    symlink("..", folder.path().join("assets/cycle")).unwrap();
    assert_eq!(id_of_kiln(folder.path(), &Options::new()), Ok(2));
}

#[test]
fn links_may_end_beside_the_real_graph_but_not_anywhere_below_it() {
    let root = tempfile::tempdir().unwrap();
    let (snapshot, blobs) = (root.path().join("snapshots/main"), root.path().join("blobs"));
    copy_fixture("vocabulary", &snapshot);
    for file in files_of("vocabulary") {
        move_behind_link(&snapshot.join(&file), &blobs.join(file.file_name().unwrap()));
    }
    assert_eq!(id_of_kiln(&snapshot, &Options::new()), Ok(2));
    move_behind_link(&blobs.join("words.txt"), &blobs.join("private/words.txt"));
    assert_fails(id_of_kiln(&snapshot, &Options::new()), REFUSED);
}

#[test]
fn saving_into_a_tree_of_links_leaves_the_original_alone() {
    for link in [symlink, fs::hard_link] {
        let root = tempfile::tempdir().unwrap();
        let [original, tree] = ["original", "tree"].map(|name| root.path().join(name));
        copy_fixture("tf2", &original);
        fs::create_dir_all(tree.join("variables")).unwrap();
        files_of("tf2").iter().for_each(|file| link(original.join(file), tree.join(file)).unwrap());
        let increment = |model: &Model| call(model, "increment", &[("by", Tensor::scalar(1i64))]);
        let model = Model::load(&tree).unwrap();
        increment(&model).unwrap();
        model.save_checkpoint(tree.join("variables/variables")).unwrap();
        assert_eq!(increment(&Model::load(&original).unwrap()), Ok(Tensor::scalar(11i64)));
        assert_eq!(increment(&Model::load(&tree).unwrap()), Ok(Tensor::scalar(12i64)));
    }
}
