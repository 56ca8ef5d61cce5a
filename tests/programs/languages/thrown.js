// Prints the kind of error that its argument names.
function fail() {
  throw new Error("no room");
}

function recursion() {
  recursion();
}

function handled() {
  try {
    fail();
  } catch (error) {
    console.error(error);
  }
}

const promise = async () => fail();
({ plain: () => fail(), recursion, handled, promise })[process.argv[2]]();
