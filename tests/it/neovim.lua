-- What a user does in Neovim, after the lines of docs/editors.md. Any error fails the test.
local function wait_for(what, is_done)
  assert(vim.wait(300000, is_done, 5), "waited in vain for " .. what)
end

local function diagnostics(name)
  return vim.diagnostic.get(vim.fn.bufnr(name, true))
end

local function ask(method, line, more)
  local position = { line = line - 1, character = 4 }
  local params = { textDocument = vim.lsp.util.make_text_document_params(), position = position }
  local answers = vim.lsp.buf_request_sync(0, method, vim.tbl_extend("error", params, more or {}), 300000)
  return select(2, next(answers)).result
end

local function actions(line)
  local position = { line = line - 1, character = 4 }
  return ask("textDocument/codeAction", line, { range = { start = position, ["end"] = position }, context = { diagnostics = {} } })
end

local published = 0
local function save()
  local before = published
  vim.cmd("silent write")
  wait_for("the check after a save", function() return published > before end)
end

local publish = vim.lsp.handlers["textDocument/publishDiagnostics"]
vim.lsp.handlers["textDocument/publishDiagnostics"] = function(...)
  publish(...)
  published = published + 1
end

vim.cmd("edit my\\ kernels/a.cu")
wait_for("the finding", function() return #diagnostics("my kernels/a.cu") == 1 end)
local found = diagnostics("my kernels/a.cu")[1]
assert(found.code == "divergent-lock" and found.lnum == 1, vim.inspect(found))
assert(#found.user_data.lsp.relatedInformation >= 3)
assert(ask("textDocument/hover", 2).contents.value:find("faulty: this lock in count, on sm_60", 1, true))
assert(ask("textDocument/hover", 4) == nil)

local offered = actions(2)
assert(#offered == 2 and offered[1].isPreferred, vim.inspect(offered))
for index = 1, 2 do
  local action = actions(2)[index]
  vim.lsp.util.apply_workspace_edit(action.edit, "utf-16")
  wait_for("the action to clear it", function() return #diagnostics("my kernels/a.cu") == 0 end)
  assert(#actions(2) == 0)
  save()
  assert(#diagnostics("my kernels/a.cu") == 0, action.title)
  vim.cmd("silent undo")
  save()
  assert(#diagnostics("my kernels/a.cu") == 1)
end

vim.api.nvim_buf_set_lines(0, 3, 4, false, { "    *total += missing;" })
save()
found = diagnostics("my kernels/a.cu")
assert(#found == 1 and found[1].lnum == 3 and found[1].message:find("not checked"), vim.inspect(found))

-- The header builds only with the flags of the project.
vim.cmd("edit b.cu")
wait_for("the finding in the header", function() return #diagnostics("include/count.cuh") == 1 end)
vim.cmd("edit include/count.cuh")
wait_for("the client", function() return #vim.lsp.get_clients({ bufnr = 0 }) == 1 end)
vim.lsp.util.apply_workspace_edit(actions(2)[1].edit, "utf-16")
save()
wait_for("the fix of the header", function() return #diagnostics("include/count.cuh") == 0 end)
print("all went well")
